-- Joining a mutex's queue and handing the mutex off, where nothing is out of the ordinary: nobody
-- at the front is dead, absent or a candidate, no turn is kept, and no clock has stepped back.
--
-- Each does just what `claim.lua` would, in half the time, or else writes nothing and gives nil.

local call = require('call')
local rights = require('rights')

-- As in `queue.lua`.
local MAX_LEASE_MS = 10000
local KEEP_TURN_MS = 600
local KEPT_TURN = '~0:0:0:turn:0:'

local plain = {}

-- When a living waiter's lease ends, and how long that is.
---@param text string
---@param ticket string
---@param score string|false
---@return number? expiry
---@return number lease
local function lease_of(text, ticket, score)
  local ttl = score and ticket + 0 < 2 ^ 53 and string.match(text, '^%d+:%x+:(%d+):mutex:[1-9]')
  local lease, expiry = math.min(ttl or 0, MAX_LEASE_MS), math.floor(-(score or 0))
  return expiry > call.now() and expiry <= call.now() + lease and expiry or nil, lease
end

-- Replies as `claim.acquire` does, to a claim that waits and is not in the queue yet.
---@param index integer
---@return number[]?
function plain.join(index)
  local key, line, asker = KEYS[index], KEYS[call.count + index], ARGV[index]
  local value = redis.pcall('GET', key)
  local holder, holder_ttl = string.match(type(value) == 'string' and value or '',
    '^leasehold:1:%d+:(%d+:%x+:(%d+):.*)$')
  if not holder or holder == asker then
    return nil
  end
  local first = redis.call('ZRANGEBYSCORE', line, '0', '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
  local scores = first[1] and redis.call('ZMSCORE', line, '~' .. first[1], KEPT_TURN, asker) or {}
  local now, left = call.now(), redis.call('PTTL', key)
  local client, ttl = string.match(asker, '^%d+:(%x+):(%d+):')
  local lease = math.min(ttl, MAX_LEASE_MS)
  local ahead = not first[1] and now
    or left >= lease / 3 and lease_of(first[1], first[2], scores[1])
  if not ahead or scores[2] or scores[3] or left < 0 or left > holder_ttl + 0 then
    return nil
  end
  local listeners = rights.count_listeners(ARGV[#ARGV] .. client)
  local listens = type(listeners) == 'number' and listeners > 0
  local ticket, position = require('join')(line, asker, lease, listens)
  return { ticket, position, math.max(left, ahead - now) + 1 }
end

-- Replies as `claim.release` does, to a holder whose first waiter can have the lock.
---@param index integer
---@return integer?
function plain.hand_off(index)
  local key, line = KEYS[index], KEYS[call.count + index]
  local front = redis.call('GET', key) == ARGV[index]
    and redis.call('ZRANGEBYSCORE', line, '0', '+inf', 'WITHSCORES', 'LIMIT', '0', '2')
  local first, second = front and front[1], front and front[3]
  if not first then
    return nil
  end
  local scores = redis.call('ZMSCORE', line, '~' .. first, '~' .. (second or ''), KEPT_TURN)
  local expiry = not scores[3] and lease_of(first, front[2], scores[1])
  if expiry and second then
    -- It would have to be told if its next renewal came after the new grant could end.
    local second_expiry, lease = lease_of(second, front[4], scores[2])
    expiry = second_expiry and second_expiry - lease * 2 / 3 <= expiry and expiry
  end
  if not expiry then
    return nil
  end
  local number, client, turns = string.match(first, '^(%d+):(%x+):%d+:mutex:(%d+):')
  local inbox = ARGV[#ARGV] .. client
  local may_be_absent = expiry < -scores[1] and expiry > call.now() + KEEP_TURN_MS
  if may_be_absent and rights.count_listeners(inbox) == 0 then
    return nil
  end

  local token = call.draw()
  local digits = call.digits(token)
  local has_turns = turns ~= '1' and require('tokens').reserve(token, turns + 0)
  redis.call('ZREM', line, first, '~' .. first)
  redis.call('SET', key, 'leasehold:1:' .. digits .. ':' .. first, 'PXAT', call.digits(expiry))
  redis.pcall('PUBLISH', inbox, 'grant ' .. number .. ' ' .. call.digits(front[2] + 0) .. ' '
    .. digits .. (has_turns and ' turns' or ''))
  return 1
end

return plain
