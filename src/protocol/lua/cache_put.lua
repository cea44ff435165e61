-- Writes or removes one cache entry, and revokes the load of it that is in flight.
--
-- KEYS   the load's key, its queue, the entry
-- ARGV   the content, ms fresh (0 to remove), ms stale, the start of the inboxes' names
-- Reply  {1}

local entry = require('entry')
local owner = require('owner')
local load, waiters, key = KEYS[1], KEYS[2], KEYS[3]
local content, fresh_for, stale_for = ARGV[1], ARGV[2] + 0, ARGV[3] + 0

if fresh_for == 0 then
  redis.call('DEL', key)
else
  entry.write(key, content, fresh_for, stale_for)
end
local grant = redis.call('MGET', load)[1]
entry.wake_all(load, waiters)
if grant then
  owner.tell(owner.parse_grant(grant), 'check', '')
end
return { 1 }
