-- Renews n mutexes. It never creates a key.
--
-- KEYS   n lock keys
-- ARGV   the n values that they should hold, the TTL in ms
-- Reply  for each claim, 1 if the key held its value, or else 0

local ttl = ARGV[#ARGV]

local replies = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  replies[i] = replies[i] == ARGV[i] and redis.call('PEXPIRE', KEYS[i], ttl) or 0
end
return replies
