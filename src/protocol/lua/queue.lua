-- The waiters for one lock: a sorted set with two members each.
--
--   owner        its ticket, which gives the order of arrival
--   '~' owner    minus the time, in ms, at which its waiting lease ends

local call = require('call')
local owner = require('owner')

local MAX_LEASE_MS = 10000
-- Bounds the arguments of one command.
local SWEEP = '400'

---@class Waiter: Owner
---@field ticket string
---@field expiry number ms

local queue = {}

---@param claim Owner
---@return number ms
function queue.lease(claim)
  return math.min(claim.ttl, MAX_LEASE_MS)
end

-- Removes waiters whose lease has ended, in bulk, so that many dead cost little more than one.
---@param key string
local function sweep(key)
  local since = call.digits(-call.now())
  local dead = redis.call('ZRANGEBYSCORE', key, since, '(0', 'LIMIT', '0', SWEEP)
  for i = 1, #dead do
    dead[#dead + 1] = owner.parse(string.sub(dead[i], 2)).text
  end
  redis.call('ZREM', key, unpack(dead))
end

-- The first waiter that is alive.
---@param key string
---@return Waiter?
function queue.first(key)
  while true do
    local text = redis.call('ZRANGEBYSCORE', key, '0', '+inf', 'LIMIT', '0', '1')[1]
    if not text then
      return nil
    end
    local waiter = owner.parse(text) --[[@as Waiter]]
    local scores = redis.call('ZMSCORE', key, text, '~' .. text)
    waiter.ticket, waiter.expiry = call.digits(scores[1] + 0), -scores[2]
    if waiter.expiry > call.now() then
      return waiter
    end
    sweep(key)
  end
end

-- Adds a waiter at the back, or renews its lease where it stands.
---@param key string
---@param claim Owner
---@return number ticket
---@return number position
function queue.join(key, claim)
  local ticket = tonumber(redis.call('ZSCORE', key, claim.text))
  local keep = call.digits(MAX_LEASE_MS)
  if ticket then
    -- A server that is out of memory allows this write, and then the rest of the script's.
    redis.call('PEXPIRE', key, keep)
  end
  ticket = ticket or call.draw()
  local score, expiry = call.digits(ticket), call.digits(-call.now() - queue.lease(claim))
  if redis.call('ZADD', key, score, claim.text, expiry, '~' .. claim.text) > 0 then
    redis.call('PEXPIRE', key, keep)
  end
  return ticket, redis.call('ZCOUNT', key, '0', score)
end

---@param key string
---@param claim Owner
function queue.leave(key, claim)
  redis.call('ZREM', key, claim.text, '~' .. claim.text)
end

return queue
