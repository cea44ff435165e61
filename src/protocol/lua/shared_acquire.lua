-- Acquires n read-write locks or semaphores: `acquire.lua` with a quick path for a free one that
-- nobody waits for. It writes the key as `shared.lua` does.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n owners, the TTL in ms, 1 to wait or 0 not to, the start of the inboxes' names
-- Reply  for each claim, what `claim.acquire` replies, or the text of an error; or {'all', token}

local count = #ARGV - 3

local in_use = redis.call('EXISTS', unpack(KEYS, 1, 2 * count))
local digits = (in_use == 0 or count > 1 and in_use < 2 * count) and require('quick_token')

local replies = {}
if digits then
  local call, ttl, taken, left = require('call'), ARGV[count + 1], {}, count
  local ends = call.digits(call.now() + ttl)
  local token, score = digits + 0, '-' .. digits
  for i = 1, count do
    local key, asker = KEYS[i], ARGV[i]
    local kind, permits = string.match(asker, '^%d+:%x+:%d+:([^:]*):(%d+):')
    local is_granted = not taken[key]
      and (in_use == 0 or redis.call('EXISTS', key, KEYS[count + i]) == 0)
      and redis.pcall('ZADD', key, ends, asker, '-' .. permits, 'leasehold:1:' .. kind,
        score, '~' .. asker) == 3
    if is_granted then
      redis.call('PEXPIRE', key, ttl)
      left = left - 1
    end
    replies[i], taken[key] = is_granted and token, true
  end
  if left == 0 then
    return count > 2 and { 'all', token } or replies
  end
end

return require('call').each(function(i)
  return require('claim').acquire(i, ARGV[count + 2] == '1')
end, replies)
