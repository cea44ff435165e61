-- Says who holds a lock and who waits for it. It writes nothing.
--
-- KEYS   the lock's key, its queue, the counter (not used), its Redisson queue
-- ARGV   the most holders, and the most waiters of each queue, to name
-- Reply  {{kind, the time in ms, holders in all, their lines, waiters in all, their lines}}, with
--        kinds and lines as in `look.lua`, or {the text of an error}

local call = require('call')
local look = require('look')
local limit = tonumber(ARGV[1]) --[[@as integer]]

return call.each(function()
  local kind, waiters = look.kind(KEYS[1]), {}
  local holding, holders = look.holders(KEYS[1], kind, limit)
  local waiting = look.waiters(KEYS[2], limit, waiters) + look.waiters(KEYS[4], limit, waiters)
  return { kind, call.now(), holding, holders, waiting, waiters }
end)
