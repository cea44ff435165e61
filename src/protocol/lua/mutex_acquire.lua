-- Acquires n mutexes: `acquire.lua` with quick paths for a free one, and for joining a plain queue.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n owners, the TTL in ms, 1 to wait or 0 not to, the start of the inboxes' names
-- Reply  for each claim, what `claim.acquire` replies, or the text of an error; or {'all', token}

local count = #ARGV - 3

local queues = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count))
-- Only the full path reserves tokens for local turns, which all the claims have or none.
local digits = queues < count and string.find(ARGV[1], '^%d+:%x+:%d+:mutex:1:')
  and require('quick_token')

local replies = {}
if digits then
  local start, token = 'leasehold:1:' .. digits .. ':', digits + 0
  local ttl, left = ARGV[count + 1], count
  for i = 1, count do
    -- A failure is left to the full path: the key may be the claim's already.
    local set = (queues == 0 or redis.call('EXISTS', KEYS[count + i]) == 0)
      and redis.pcall('SET', KEYS[i], start .. ARGV[i], 'NX', 'PX', ttl)
    replies[i] = set and set.ok and token or false
    left = replies[i] and left - 1 or left
  end
  if left == 0 then
    return count > 2 and { 'all', token } or replies
  end
end

local waits = ARGV[count + 2] == '1'
return require('call').each(function(i)
  return waits and require('plain').join(i) or require('claim').acquire(i, waits)
end, replies)
