-- The token that the free locks of one call share: tokens order only the grants of one name.
--
-- It is drawn as `call.draw` would, and saved at once. The module is its digits, or false if
-- anything is unusual, which the full path then reports. It makes no function, since a few of those
-- cost a call as much as a command does.

local counter = KEYS[#KEYS]
local time, stored = redis.pcall('TIME'), redis.pcall('GET', counter) or '0'
local last = type(stored) == 'string' and #stored <= 16 and string.find(stored, '^%d+$')
  and stored + 0
if time.err then
  local ok, ms = pcall(require('time').by_keys, time)
  time = ok and { math.floor(ms / 1000), ms % 1000 * 1000 } or time
end
if time.err or not last or last > 9e15 then
  return false
end
local token = last < time[1] * 1000000 + time[2] and time[1] .. string.sub('00000' .. time[2], -6)
  or string.format('%.0f', last + 1)
return redis.pcall('SET', counter, token).ok and token or false
