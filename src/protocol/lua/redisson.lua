-- The key of Redisson's RLock: a hash with one field, `uuid:number`, that holds a count.
--
-- Ours has a UUID made from the owner, the token as its number, and a count of 1.

local call = require('call')

-- Java's thread ids are below this, and tokens, which are times in microseconds, above.
local LEAST_TOKEN = 1e15

local redisson = {}

---@param claim Owner
---@return string
local function uuid_of(claim)
  local a, b, c, d = string.match(claim.client, '^(........)(....)(....)(....)')
  return string.format('%s-%s-%s-%s-%012x:', a, b, c, d, tonumber(claim.number) % 2 ^ 48)
end

-- Java's waiters listen on a plain channel, or on a cluster on a sharded one.
---@param key string
local function announce(key)
  local channel = 'redisson_lock__channel:' .. (string.find(key, '{') and key or '{' .. key .. '}')
  redis.pcall('PUBLISH', channel, '0')
  redis.pcall('SPUBLISH', channel, '0')
end

---@param key string
---@return Lock
function redisson.open(key)
  local field = redis.pcall('HRANDFIELD', key)
  local free, revoked = not field, false
  ---@type number?, string?
  local expiry, conflict
  if field then
    expiry, conflict = require('foreign').judge(key, true)
  end

  return {
    conflict = conflict,
    token_of = function(claim)
      local uuid = uuid_of(claim)
      local is_its = type(field) == 'string' and string.sub(field, 1, #uuid) == uuid
      return is_its and tonumber(string.sub(field, #uuid + 1)) or nil
    end,
    fits = function()
      return free
    end,
    grant = function(claim, token, ends)
      field, free, expiry = uuid_of(claim) .. call.digits(token), false, call.now()
      redis.call('HSET', key, field, '1')
      redis.call('PEXPIREAT', key, call.digits(ends))
    end,
    revoke = function()
      field, free, revoked = nil, true, true
    end,
    close = function()
      if revoked then
        redis.call('DEL', key)
        announce(key)
      end
    end,
    expiry = function()
      return expiry or call.now()
    end,
    announce = function()
      announce(key)
    end,
    -- Java's waiters are not in the queue. A hand-off would starve them, so each waiter has to ask.
    must_ask = true,
  }
end

---@param key string
---@param claim Owner
---@param token number
---@return boolean
function redisson.holds(key, claim, token)
  return redis.pcall('HEXISTS', key, uuid_of(claim) .. call.digits(token)) == 1
end

---@param key string
---@param claim Owner
---@param token number
---@return boolean found
function redisson.renew(key, claim, token)
  return redisson.holds(key, claim, token) and redis.call('PEXPIRE', key, ARGV[#ARGV]) == 1
end

-- The token of a lock that leasehold took, the start of its client's id, and the claim's number.
---@param key string
---@return number? token
---@return string? client
---@return number? number
function redisson.read(key)
  local field = redis.call('HRANDFIELD', key)
  local client, number, token = string.match(field, '^(%x+%-%x+%-%x+%-%x+)%-(%x+):(%d+)$')
  if token and tonumber(token) >= LEAST_TOKEN and tonumber(token) < 2 ^ 53 then
    return tonumber(token), (string.gsub(client, '%-', '')), tonumber(number, 16)
  end
end

-- The owner of a lock that leasehold took. The field has only the start of its client's id. The
-- inbox has the rest, if the client listens on this server and the user may ask.
---@param key string
---@param inboxes string
---@return string?
function redisson.holder(key, inboxes)
  local token, start, number = redisson.read(key)
  if token then
    local pattern = string.gsub(inboxes, '%p', '\\%0') .. start .. '*'
    local channel = redis.pcall('PUBSUB', 'CHANNELS', pattern)[1]
    local client = channel and string.match(channel, '^%x+$', #inboxes + 1) or start
    return string.format('%.0f:%s:0:redisson:1:', number, client)
  end
end

return redisson
