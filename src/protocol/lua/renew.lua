-- Renews n grants of any kind but the mutex. It never creates a key.
--
-- KEYS   n lock keys
-- ARGV   n grants as `leasehold:1:token:owner`, the TTL in ms
-- Reply  for each claim, 1 if its grant was there, or else 0

local owner = require('owner')

local replies = {}
for i = 1, #KEYS do
  local claim, token = owner.parse_grant(ARGV[i])
  replies[i] = owner.module_of(claim).renew(KEYS[i], claim, token) and 1 or 0
end
return replies
