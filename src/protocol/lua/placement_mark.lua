-- Sets or removes the marker that `placement_look.lua` looks for.
--
-- KEYS   the marker
-- ARGV   its TTL in ms, or nothing to remove it
-- Reply  1 if it was there, or else 0

-- The removal comes first: after one, a server that is out of memory lets a script write.
local found = redis.call('PEXPIREAT', KEYS[1], '1')
if ARGV[1] then
  redis.call('SET', KEYS[1], '', 'PX', ARGV[1])
end
return found
