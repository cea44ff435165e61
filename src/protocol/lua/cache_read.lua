-- Reads n cache entries, and judges their freshness by the server's clock.
--
-- KEYS   n entries
-- Reply  for each, nil if there is none, the entry if it is stale, or {entry} if it is fresh

local entry = require('entry')

local replies = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  if replies[i] and entry.is_fresh(replies[i]) then
    replies[i] = { replies[i] }
  end
end
return replies
