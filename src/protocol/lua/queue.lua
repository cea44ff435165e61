-- The waiters for one lock: a sorted set with two members each.
--
--   owner        its ticket, which gives the order of arrival
--   '~' owner    minus the time, in ms, at which its waiting lease ends, and minus a further
--                quarter if its client listened on this server when it last asked
--
-- `aside.lua` moves some tickets, and keeps a lease that has no waiter.

local call = require('call')
local owner = require('owner')

---@class Waiter: Owner
---@field ticket number
---@field expiry number ms
---@field listened boolean

-- A queue, and what one claim has learnt of it.
---@class Queue
---@field key string
---@field exists boolean?
---@field moved boolean? somebody has left the front
---@field unfinished boolean? the budget ran out before the work did
---@field is_hidden boolean? there are living waiters, but the first is not known yet
---@field only_aside boolean? all that are left have been set aside
---@field kept_until number? the end of the turn that was last kept for those

local queue = {
  MAX_LEASE_MS = 10000,
  -- No ticket is as high as this, 2^53, unless it has been set aside.
  ASIDE = '9007199254740992',
  ASIDE_FACTOR = 1024,
  -- Two tries of a client that dials every 250 ms.
  KEEP_TURN_MS = 600,
  -- The owner whose lease says how long a turn is kept.
  KEPT_TURN = '0:0:0:turn:0:',
}

---@param claim Owner
---@return number ms
function queue.lease(claim)
  return math.min(claim.ttl, queue.MAX_LEASE_MS)
end

-- The highest score of a lease that has not ended.
---@return string
function queue.living()
  return call.digits(-call.now() - 1)
end

-- A server that is out of memory allows this write, and then the rest of the script's.
---@param key string
function queue.begin_writing(key)
  redis.call('PEXPIRE', key, call.digits(queue.MAX_LEASE_MS))
end

---@param text string
---@param ticket string
---@param lease string
---@return Waiter
function queue.read(text, ticket, lease)
  local waiter = owner.parse(text) --[[@as Waiter]]
  waiter.ticket, waiter.expiry = ticket + 0, math.floor(-lease)
  waiter.listened = waiter.expiry < -lease
  return waiter
end

-- The score of a lease that starts now.
---@param claim Owner
---@param listens boolean
---@return string
function queue.new_lease(claim, listens)
  return call.digits(-call.now() - queue.lease(claim)) .. (listens and '.25' or '')
end

-- The first waiter that is alive, and the one behind it if that is alive too.
---@param line Queue
---@return Waiter?
---@return Waiter?
function queue.first(line)
  local key = line.key
  while not line.unfinished do
    local front = redis.call('ZRANGEBYSCORE', key, '0', '+inf', 'WITHSCORES', 'LIMIT', '0', '2')
    line.only_aside = false
    if not front[1] then
      return nil
    end
    local leases = redis.call('ZMSCORE', key, '~' .. front[1], '~' .. (front[3] or ''),
      '~' .. queue.KEPT_TURN)
    local first, now = queue.read(front[1], front[2], leases[1]), call.now()
    line.exists, line.kept_until = true, leases[3] and -leases[3] or nil
    if first.ticket >= 2 ^ 53 then
      line.only_aside = true
      -- The dead among them are in nobody's way, so what the budget leaves can stay.
      if first.expiry <= now then
        require('sweep').waiters(line, require('budget').left)
      end
      return nil
    elseif first.expiry <= now then
      if not require('sweep').front(line) then
        return nil
      end
    elseif first.expiry <= now + queue.lease(first) then
      local second = front[3] and queue.read(front[3], front[4], leases[2])
      local left = second and second.ticket < 2 ^ 53 and second.expiry - now or 0
      return first, left > 0 and left <= queue.lease(second) and second or nil
    else
      require('clock').rewind_waiters(line, first)
    end
  end
end

-- Whether the turn is being kept for one that is set aside, ahead of this waiter or of a newcomer.
---@param line Queue
---@param waiter Waiter?
---@return boolean
function queue.is_turn_kept(line, waiter)
  return line.kept_until ~= nil and require('aside').has_turn(line, waiter and waiter.ticket)
end

---@param key string
---@param claim Owner
function queue.leave(key, claim)
  redis.call('ZREM', key, claim.text, '~' .. claim.text)
end

return queue
