-- Serves a queue that has somebody in it: whose turn it is, and who must be awake for it.

local budget = require('budget')
local call = require('call')
local owner = require('owner')
local queue = require('queue')

local turn = {}

-- Whether a waiter's connection has closed since it last asked. One whose lease is nearly over does
-- not count, since keeping its turn would take longer than granting it the lock.
---@param waiter Waiter
---@return boolean
function turn.is_absent(waiter)
  return waiter.listened and waiter.expiry > call.now() + queue.KEEP_TURN_MS
    and owner.listens(waiter) == false
end

-- Grants the lock to waiters for as long as the first one fits and the budget lasts. A grant ends
-- when its waiter's lease would have, so dead waiters use up their time side by side.
---@param lock Lock
---@param line Queue
---@param asker Owner
---@param is_asking boolean whether the asker wants the lock
---@param first Waiter?
---@param second Waiter?
---@return Waiter? first the first that still waits, if that is known
function turn.hand_off(lock, line, asker, is_asking, first, second)
  while first and first.kind == asker.kind and lock.fits(first) do
    local is_asker = first.text == asker.text
    local is_absent = not is_asker and turn.is_absent(first)
    local must_ask = lock.must_ask and not (is_asker and is_asking)
    if not is_absent and (must_ask or queue.is_turn_kept(line, first)) then
      break
    elseif budget.left < budget.GRANT and not is_asker then
      line.unfinished, line.is_hidden = true, is_absent
      return not is_absent and first or nil
    elseif is_absent then
      require('aside').put(line, function(waiter)
        return waiter.kind == asker.kind and waiter.text ~= asker.text
          and lock.fits(waiter) and turn.is_absent(waiter)
      end)
      second = nil
    else
      local token = call.draw()
      budget.spend(budget.GRANT)
      queue.leave(line.key, first)
      lock.grant(first, token, first.expiry)
      if not is_asker then
        local has_turns = first.has_turns and require('tokens').reserve(token, first.permits)
        owner.tell(first, 'grant', ' ' .. call.digits(first.ticket) .. ' ' .. call.digits(token)
          .. (has_turns and ' turns' or ''))
      end
      line.moved = true
    end
    first, second = second, nil
    if not first then
      first, second = queue.first(line)
    end
  end
  return first
end

-- The first in line must be awake when a holder expires or a kept turn ends. One that has just
-- become first is told to check in, unless its next renewal comes in time anyway.
---@param lock Lock
---@param line Queue
---@param first Waiter
function turn.alert(lock, line, first)
  local is_kept = queue.is_turn_kept(line, first)
  if is_kept or lock.conflict or first.expiry - queue.lease(first) * 2 / 3 > lock.expiry() then
    local was_heard = owner.tell(first, 'check', '')
    -- Others must be awake in its place if it may be dead.
    if not was_heard and (is_kept or first.listened) then
      require('resume').later(line.key)
    end
  end
end

return turn
