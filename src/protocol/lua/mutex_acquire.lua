-- Acquires n mutexes: `acquire.lua` with a quick path for a free one that nobody waits for.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n owners, the TTL in ms, 1 to wait or 0 not to, the start of the inboxes' names
-- Reply  for each claim, what `claim.acquire` replies, or the text of an error

local call = require('call')
local count = call.count
local ttl, wait = ARGV[count + 1], ARGV[count + 2] == '1'

local queues = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count))

local replies = {}
if queues < count then
  -- Tokens order the grants of one name, so different names can share one.
  local drawn, token = pcall(call.draw)
  local start = drawn and 'leasehold:1:' .. call.digits(token) .. ':'
  for i = 1, start and count or 0 do
    -- A failure is left to the full path: a server that is out of memory refuses this even if the
    -- key is the claim's already.
    local set = (queues == 0 or redis.call('EXISTS', KEYS[count + i]) == 0)
      and redis.pcall('SET', KEYS[i], start .. ARGV[i], 'NX', 'PX', ttl)
    replies[i] = set and set.ok and token or false
  end
end

return call.each(function(i)
  return require('claim').acquire(i, wait)
end, replies)
