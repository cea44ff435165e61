-- Commands that the scripts can do without, and that a user may therefore lack the right to.

local rights = {}

-- Whether the user may run a command. Trying it would leave each refusal in the ACL log.
---@param ... string
---@return boolean? nil before Redis 7, which cannot tell
local function may(...)
  if redis.acl_check_cmd then
    local is_known, is_allowed = pcall(redis.acl_check_cmd, ...)
    return is_known and is_allowed
  end
end

-- Removes a large key, and leaves freeing it to another thread of the server.
---@param key string
---@return boolean is_gone
function rights.unlink(key)
  return may('UNLINK', key) ~= false and type(redis.pcall('UNLINK', key)) == 'number'
end

local listeners = {}

-- How many subscribe to an inbox on this very server, or else the error. A call asks only once.
---@param inbox string
---@return number|table
function rights.count_listeners(inbox)
  -- An empty message is ignored. It needs no further right, but costs more and counts patterns.
  listeners[inbox] = listeners[inbox]
    or may('PUBSUB', 'NUMSUB', inbox) and redis.pcall('PUBSUB', 'NUMSUB', inbox)[2]
    or redis.pcall('PUBLISH', inbox, '')
  return listeners[inbox]
end

return rights
