-- Claims the load of one cache entry, unless it is there after all.
--
-- KEYS   the load's key, its queue, the counter, the entry
-- ARGV   as for `acquire.lua`
-- Reply  {{entry}} if it is fresh, or else as for `acquire.lua`

local entry = require('entry')
local load, waiters, key = KEYS[1], KEYS[2], KEYS[4]

local text, holder = unpack(redis.call('MGET', key, load))
if text and entry.is_fresh(text) then
  if holder == entry.WAKING then
    pcall(entry.wake, load, waiters)
  end
  return { { text } }
elseif holder == entry.WAKING then
  redis.call('DEL', load)
end

return require('call').each(function(i)
  return require('claim').acquire(i, ARGV[3] == '1')
end)
