-- Writes or removes one cache entry, and revokes the load of it that is in flight.
--
-- KEYS   the load's key, its queue, the entry, this request's receipt
-- ARGV   1 if it was sent before, the content, ms fresh (0 to remove), ms stale, the start of the
--        inboxes' names
-- Reply  {1}

local entry = require('entry')
local owner = require('owner')
local load, waiters, key, receipt = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local resent, content, fresh_for, stale_for = ARGV[1] == '1', ARGV[2], ARGV[3] + 0, ARGV[4] + 0

-- About as long as TCP goes on trying to deliver what was written to a connection.
local RECEIPT_MS = '900000'

-- A copy from an abandoned connection must not undo what has happened since its caller returned.
if redis.call('EXISTS', receipt) == 1 then
  return { 1 }
end
if fresh_for == 0 then
  redis.call('DEL', key)
else
  entry.write(key, content, fresh_for, stale_for)
end
if resent then
  redis.call('SET', receipt, '', 'PX', RECEIPT_MS)
end
local grant = redis.call('MGET', load)[1]
entry.wake(load, waiters)
if grant then
  owner.tell(owner.parse_grant(grant), 'check', '')
end
return { 1 }
