-- The reply to a claim that cannot have the lock now.

local call = require('call')
local queue = require('queue')

local wait = {}

-- The soonest that a waiter's turn could come with no message to say so.
---@param lock Lock
---@param line Queue
---@param asker Owner
---@param ahead Waiter? the first, unless that is the asker
---@return number ms
local function next_chance(lock, line, asker, ahead)
  local now = call.now()
  if line.unfinished then
    return now + queue.lease(asker)
  end
  -- One that would fit beside the holders is kept out only by those ahead of it.
  local room_at = math.max(lock.fits(asker) and 0 or lock.expiry(), now)
  if not ahead then
    return room_at
  end
  -- An absent waiter does not wake when the holder expires, so those behind it have to.
  local expiry = ahead.listened and lock.expiry() or now
  local is_soon = expiry > now and expiry < now + queue.lease(asker) / 3
  return is_soon and require('turn').is_absent(ahead) and expiry or math.max(room_at, ahead.expiry)
end

-- Puts it in the queue, or keeps it there. Replies with {ticket, position, ms until it checks in}.
---@param lock Lock
---@param line Queue
---@param asker Owner
---@param first Waiter?
---@param ticket number? the one that it had before the line moved
---@return number[]
function wait.join(lock, line, asker, first, ticket)
  local ahead = first and first.text ~= asker.text and first or nil
  local soonest = next_chance(lock, line, asker, ahead)
  if queue.is_turn_kept(line) and (soonest == call.now() or soonest > line.kept_until) then
    soonest = line.kept_until --[[@as number]]
  end
  if ticket and line.moved then
    ticket = tonumber(redis.call('ZSCORE', line.key, asker.text))
  end
  local place, position = require('join')(line.key, asker.text, queue.lease(asker),
    require('owner').listens(asker) == true, ticket)
  return { place, position, soonest - call.now() + 1 }
end

-- Replies with 0 if the lock is busy, or with -1 if only expired holders may be in the way.
---@param lock Lock
---@param line Queue
---@param asker Owner
---@param first Waiter?
---@return integer
function wait.refuse(lock, line, asker, first)
  if lock.fits(asker) then
    return 0
  end
  -- This raises the conflict of a key that has no TTL.
  lock.expiry()
  local is_next = not (first or line.is_hidden or queue.is_turn_kept(line))
  return is_next and lock.may_fit and lock.may_fit(asker) and -1 or 0
end

return wait
