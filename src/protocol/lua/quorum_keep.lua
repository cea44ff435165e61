-- Gives n mutexes on one server of a quorum their agreed token and a new TTL, and raises the
-- counter to the highest of the tokens. A key of the claim's earlier attempts counts as the
-- owner's, and no other is touched.
--
-- KEYS   n lock keys, the counter
-- ARGV   the n values that they should hold, the TTL in ms, and one of:
--          seal     only a key of that owner whose token is no higher
--          renew    any key of that owner
--          restore  the same, and a key that is missing is created
-- Reply  for each claim, 1 if the key now holds its value, or else 0

local attempt = require('attempt')

local GRANT = '^leasehold:1:(%d+):(.*)$'

local count = #KEYS - 1
local counter, ttl, mode = KEYS[count + 1], ARGV[count + 1], ARGV[count + 2]

local highest = '0'
local replies = redis.call('MGET', unpack(KEYS, 1, count))
for i = 1, count do
  local token, owner = string.match(ARGV[i], GRANT)
  local drawn, holder = string.match(replies[i] or '', GRANT)
  local kept = attempt.covers(owner, holder)
    and (mode ~= 'seal' or tonumber(drawn) <= tonumber(token))
  if kept then
    -- A server that is out of memory allows this write, and then the rest of the script's.
    redis.call('PEXPIRE', KEYS[i], ttl)
    if replies[i] ~= ARGV[i] then
      redis.call('SET', KEYS[i], ARGV[i], 'KEEPTTL')
    end
  elseif mode == 'restore' then
    kept = redis.call('SET', KEYS[i], ARGV[i], 'NX', 'PX', ttl)
  end
  replies[i] = kept and 1 or 0
  highest = tonumber(token) > tonumber(highest) and token or highest
end

-- A counter that holds something else is left alone: the server then grants nothing.
local last = tonumber(redis.pcall('GET', counter) or '0')
if last and last < tonumber(highest) then
  redis.call('SET', counter, highest)
end
return replies
