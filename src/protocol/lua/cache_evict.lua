-- Removes a cache entry that its reader cannot decode, unless it has been replaced since.
--
-- KEYS   the entry
-- ARGV   the entry as it was read
-- Reply  {1} if it was removed, or else {0}

return { redis.call('MGET', KEYS[1])[1] == ARGV[1] and redis.call('DEL', KEYS[1]) or 0 }
