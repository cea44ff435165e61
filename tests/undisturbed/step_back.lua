-- Moves every stored time an hour ahead, which to a script is a step of the clock an hour back.

local HOUR_MS = 3600000

for _, key in ipairs(redis.call('KEYS', '*')) do
  if string.find(key, 'leasehold:fence:') then
    redis.call('INCRBY', key, string.format('%.0f', HOUR_MS * 1000))
  else
    redis.call('PEXPIRE', key, redis.call('PTTL', key) + HOUR_MS)
  end
  if redis.call('TYPE', key).ok == 'zset' then
    local is_queue = string.find(key, 'queue:')
    local times = is_queue and { '-inf', '(0' } or { '(0', '+inf' }
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', key, unpack(times))) do
      redis.call('ZINCRBY', key, is_queue and -HOUR_MS or HOUR_MS, member)
    end
  end
end
