-- Acquires n mutexes: `acquire.lua` with a quick path for a free one that nobody waits for.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n owners, the TTL in ms, 1 to wait or 0 not to, the start of the inboxes' names
-- Reply  for each claim, what `claim.acquire` replies, or the text of an error

local call = require('call')
local count = call.count
local ttl, wait = ARGV[count + 1], ARGV[count + 2] == '1'

local nobody_waits = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count)) == 0

return call.each(function(i)
  if nobody_waits or redis.call('EXISTS', KEYS[count + i]) == 0 then
    local token = call.draw()
    local value = string.format('leasehold:1:%.0f:', token) .. ARGV[i]
    -- A server that is out of memory refuses this even if the key is the claim's already.
    local set = redis.pcall('SET', KEYS[i], value, 'NX', 'PX', ttl)
    if set and set.ok then
      return token
    end
  end
  return require('claim').acquire(i, wait)
end)
