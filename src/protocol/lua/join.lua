-- Adds a waiter at the back of a queue, or renews its lease where it stands.
-- `queue.lua` has the format.

local call = require('call')

-- As in `queue.lua`.
local MAX_LEASE_MS = 10000
local LONG_LINE = 12

---@param key string
---@param waiter string
---@param lease number ms
---@param listens boolean
---@param ticket number? the one that it has
---@return number ticket
---@return number position
return function(key, waiter, lease, listens, ticket)
  -- A server that is out of memory allows this write, and then the rest of the script's.
  if ticket then
    redis.call('PEXPIRE', key, call.digits(MAX_LEASE_MS))
  end
  ticket = ticket or call.draw()
  local score, ends = call.digits(ticket), call.digits(-call.now() - lease)
  local is_new = redis.call('ZADD', key, score, waiter, listens and ends .. '.25' or ends,
    '~' .. waiter) > 0
  if is_new then
    redis.call('PEXPIRE', key, call.digits(MAX_LEASE_MS))
  end
  local position = redis.call('ZCOUNT', key, '0', score)
  -- The server keeps a set of short members as a list, and parses every score that a command
  -- passes. One long member makes it a tree for good.
  if is_new and position == LONG_LINE then
    local long = string.rep('~', 65)
    redis.call('ZADD', key, '0', long)
    redis.call('ZREM', key, long)
  end
  return ticket, position
end
