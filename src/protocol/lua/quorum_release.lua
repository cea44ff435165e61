-- Releases n mutexes on one server of a quorum. It goes by the owner, since a server that voted
-- late still has a token of its own drawing.
--
-- KEYS   n lock keys
-- ARGV   n owners
-- Reply  for each claim, 1 if the key was that owner's or an earlier attempt's, or else 0

local attempt = require('attempt')

local replies = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  local holder = string.match(replies[i] or '', '^leasehold:1:%d+:(.*)$')
  replies[i] = attempt.covers(ARGV[i], holder) and redis.call('DEL', KEYS[i]) or 0
end
return replies
