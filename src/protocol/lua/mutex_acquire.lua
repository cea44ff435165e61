-- Acquires n mutexes: `acquire.lua` with a quick path for a free one that nobody waits for.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n owners, the TTL in ms, 1 to wait or 0 not to, the start of the inboxes' names
-- Reply  for each claim, what `claim.acquire` replies, or the text of an error

local count = #ARGV - 3

local queues = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count))
local digits = queues < count and require('quick_token')

local replies = {}
if digits then
  local start, token, ttl, left = 'leasehold:1:' .. digits .. ':', digits + 0, ARGV[count + 1], count
  for i = 1, count do
    -- A failure is left to the full path: the key may be the claim's already.
    local set = (queues == 0 or redis.call('EXISTS', KEYS[count + i]) == 0)
      and redis.pcall('SET', KEYS[i], start .. ARGV[i], 'NX', 'PX', ttl)
    replies[i] = set and set.ok and token or false
    left = replies[i] and left - 1 or left
  end
  if left == 0 then
    return replies
  end
end

return require('call').each(function(i)
  return require('claim').acquire(i, ARGV[count + 2] == '1')
end, replies)
