-- Judges a key that holds something other than the kind of lock that was asked for.

local call = require('call')

-- Another library's holder announces nothing when it leaves, so the first waiter looks this often.
local POLL_MS = 25

local foreign = {}

---@param key string
---@return boolean
local function is_redisson(key)
  local field = redis.call('HRANDFIELD', key)
  return field == 'mode' or string.find(field, '^%x+%-%x+%-%x+%-%x+%-%x+:%-?%d+') ~= nil
end

-- Gives the time at which to look again, or the reason why waiting makes no sense.
---@param key string
---@return number? ms
---@return string? conflict
function foreign.judge(key)
  local held = redis.call('TYPE', key).ok
  if held == 'string' and redis.call('GETRANGE', key, '0', '11') == 'leasehold:1:' then
    return nil, 'the name is in use as a mutex'
  elseif held ~= 'string' and not (held == 'hash' and is_redisson(key)) then
    return nil, 'its key holds a ' .. held .. ': data, or a lock of another kind or size'
  end
  local ttl = redis.call('PTTL', key)
  if ttl < 0 then
    return nil, 'its key has no TTL, so it would never come free'
  end
  return call.now() + math.min(ttl, POLL_MS)
end

return foreign
