-- Stores what a load found, if its claim still holds the load, and releases the claim.
--
-- KEYS   the load's key, its queue, the counter, the entry
-- ARGV   the grant, the content, ms fresh, ms stale, the start of the inboxes' names
-- Reply  {1} if the claim still held the load, {0} if not, or {the text of an error}

local claim = require('claim')
local entry = require('entry')
local load, waiters, key = KEYS[1], KEYS[2], KEYS[4]
local grant, content, fresh_for, stale_for = ARGV[1], ARGV[2], ARGV[3] + 0, ARGV[4] + 0

return require('call').each(function(i)
  if redis.call('MGET', load)[1] ~= grant then
    return 0
  end
  if fresh_for == 0 then
    -- What is there is stale, and now known to be outdated.
    redis.call('DEL', key)
    return claim.release(i)
  end
  local stored, problem = pcall(entry.write, key, content, fresh_for, stale_for)
  if not stored then
    claim.release(i)
    error(problem, 0)
  end
  entry.wake(load, waiters)
  return 1
end)
