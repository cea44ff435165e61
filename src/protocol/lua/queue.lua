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
---@field ticket number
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

-- The first waiter that is alive, and the one behind it if that is alive too.
---@param key string
---@return Waiter?
---@return Waiter?
function queue.first(key)
  while true do
    local front = redis.call('ZRANGEBYSCORE', key, '0', '+inf', 'WITHSCORES', 'LIMIT', '0', '2')
    if not front[1] then
      return nil
    end
    local ends = redis.call('ZMSCORE', key, '~' .. front[1], '~' .. (front[3] or ''))
    local alive = {}
    for i = 1, #front / 2 do
      local waiter = owner.parse(front[2 * i - 1]) --[[@as Waiter]]
      waiter.ticket, waiter.expiry = tonumber(front[2 * i]) --[[@as number]], -ends[i]
      alive[i] = waiter.expiry > call.now() and waiter or nil
    end
    if alive[1] then
      return alive[1], alive[2]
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
