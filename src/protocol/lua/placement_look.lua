-- Says what the server that the first key leads to has of the second. A new connection sends this
-- many times, so it is short.
--
-- KEYS   any key, the key to look for
-- Reply  {1 if that exists or else 0, an address in memory that tells this process from others}

return { redis.call('EXISTS', KEYS[2]), tostring(redis) }
