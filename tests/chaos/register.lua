-- A register with a value for each name, which refuses tokens below the highest that it has seen.
--
-- KEYS   the register, a hash
-- ARGV   'read' or 'write'; the worker's index; 1 if it has the whole lock; then a name, a token
--        and the value to write for each name that it has to itself, which may be none
-- Reply  nil if refused; 1 for a write; {ms to hold the lock for, each value} for a read

local register, action, worker, is_whole = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1'
local FIRST = 4

for i = FIRST, #ARGV, 3 do
  if tonumber(ARGV[i + 1]) < tonumber(redis.call('HGET', register, 'fence:' .. ARGV[i]) or '0') then
    return false
  end
end
for i = FIRST, #ARGV, 3 do
  redis.call('HSET', register, 'fence:' .. ARGV[i], ARGV[i + 1])
end

if action == 'write' then
  for i = FIRST, #ARGV, 3 do
    redis.call('HSET', register, 'value:' .. ARGV[i], ARGV[i + 2])
    redis.call('HINCRBY', register, 'writes', '1')
  end
  return 1
end

local number = redis.call('HINCRBY', register, 'reads', '1')
redis.call('HINCRBY', register, 'reads:' .. worker, '1')
if is_whole then
  redis.call('HSET', register, 'last-whole', number)
end
local reply = { redis.call('HGET', register, 'long-hold') or '0' }
if reply[1] ~= '0' then
  redis.call('HSET', register, 'long-hold', '0', 'long-holder', worker, 'long-number', number)
end
for i = FIRST, #ARGV, 3 do
  reply[#reply + 1] = redis.call('HGET', register, 'value:' .. ARGV[i]) or '0'
end
return reply
