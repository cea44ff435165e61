-- Claims the load of one cache entry, unless it is there after all.
--
-- KEYS   the load's key, its queue, the counter, the entry
-- ARGV   as for `acquire.lua`
-- Reply  {{entry}} if it is fresh, or else as for `acquire.lua`

local text = redis.call('MGET', KEYS[4])[1]
if text and require('entry').is_fresh(text) then
  return { { text } }
end

return require('call').each(function(i)
  return require('claim').acquire(i, ARGV[3] == '1')
end)
