-- A register that refuses tokens below the highest that it has seen.
--
-- KEYS   the register, a hash
-- ARGV   the token, the worker's index, and the value to write or nothing to read
-- Reply  nil if refused; 1 for a write; {value, ms to hold the lock for} for a read

local register, token, worker, value = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

if tonumber(token) < tonumber(redis.call('HGET', register, 'fence') or '0') then
  return false
end
redis.call('HSET', register, 'fence', token)

if value then
  redis.call('HSET', register, 'value', value)
  redis.call('HINCRBY', register, 'writes', '1')
  return 1
end

redis.call('HINCRBY', register, 'reads', '1')
redis.call('HINCRBY', register, 'reads:' .. worker, '1')
local hold = redis.call('HGET', register, 'long-hold')
if hold then
  redis.call('HDEL', register, 'long-hold')
  redis.call('HSET', register, 'long-holder', worker, 'long-token', token)
end
return { redis.call('HGET', register, 'value') or '0', hold or '0' }
