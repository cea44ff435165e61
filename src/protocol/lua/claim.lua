-- Acquiring and releasing in the order of arrival, for any kind of lock.

local call = require('call')
local owner = require('owner')
local queue = require('queue')

-- A lock's key, opened by the module of its kind.
---@class Lock
---@field conflict string? why this kind of lock cannot use the key
---@field must_ask boolean? whether only a waiter's own request can grant it the lock
---@field token_of fun(claim: Owner): number? the token of the claim's grant, if it has one
---@field fits fun(claim: Owner): boolean whether the claim could be granted beside the holders
---@field grant fun(claim: Owner, token: number, expiry: number) adds a grant, or extends it
---@field revoke fun(claim: Owner) removes a grant that is there
---@field close fun() finishes writing
---@field expiry fun(): number the soonest that a holder could be gone unannounced
---@field announce fun()? has waiters that are not in the queue look at the key again

local claim = {}

---@param index integer
---@param asker Owner
---@return Lock
local function open(index, asker)
  return owner.module_of(asker).open(KEYS[index], asker)
end

-- A server that is out of memory allows this write, and then the rest of the script's.
---@param index integer
local function begin_writing(index)
  redis.call('PEXPIRE', KEYS[index], call.digits(math.max(redis.call('PTTL', KEYS[index]), 1)))
end

-- Grants the lock to waiters for as long as the first one fits. A grant ends when its waiter's
-- lease would have, so dead waiters use up their time side by side, not one after another.
---@param lock Lock
---@param waiters string
---@param asker Owner
---@return Waiter? first the first that still waits
---@return boolean moved whether the line moved
local function hand_off(lock, waiters, asker)
  local first, second = queue.first(waiters)
  local moved = false
  while first and first.kind == asker.kind and lock.fits(first) do
    local token = call.draw()
    queue.leave(waiters, first)
    lock.grant(first, token, first.expiry)
    if first.text ~= asker.text then
      owner.tell(first, 'grant', ' ' .. call.digits(first.ticket) .. ' ' .. call.digits(token))
    end
    first, second, moved = second, nil, true
    if not first then
      first, second = queue.first(waiters)
    end
  end
  return first, moved
end

-- The first in line must be awake when a holder expires. One that has just become first is told to
-- check in, unless its next renewal comes in time anyway.
---@param lock Lock
---@param first Waiter?
local function alert(lock, first)
  if first and (lock.conflict or first.expiry - queue.lease(first) * 2 / 3 > lock.expiry()) then
    owner.tell(first, 'check', '')
  end
end

-- Replies with the token, with 0 if busy, or with {ticket, position, ms until it should check in}.
---@param index integer
---@param wait boolean
---@return number|number[]
function claim.acquire(index, wait)
  local asker, waiters = owner.parse(ARGV[index]), KEYS[call.count + index]
  local lock = open(index, asker)
  if lock.conflict then
    error('CONFLICT ' .. lock.conflict, 0)
  end
  local first, moved = hand_off(lock, waiters, asker)
  local token = lock.token_of(asker)
  if not token and first and first.kind ~= asker.kind then
    local kind = require('foreign').describe(first.kind)
    error('CONFLICT the name is being waited for as a ' .. kind, 0)
  end
  if token then
    begin_writing(index)
  end
  token = token or not first and lock.fits(asker) and call.draw() or nil
  if token then
    lock.grant(asker, token, call.now() + asker.ttl)
  end
  lock.close()
  local behind = first and first.text ~= asker.text
  if moved and behind then
    alert(lock, first)
  end
  if token then
    return token
  end

  -- One that would fit beside the holders is kept out only by those ahead of it.
  local room_at = lock.fits(asker) and 0 or lock.expiry()
  local soonest = math.max(room_at, first and behind and first.expiry or 0, call.now())
  if not wait then
    return 0
  end
  local ticket, position = queue.join(waiters, asker)
  return { ticket, position, soonest - call.now() + 1 }
end

-- Writes a grant to a held key without regard to the queue. It may end sooner than the first waiter
-- expects any to.
---@param index integer
---@param lock Lock
---@param asker Owner
---@param token number
---@param ms number
---@return number token
local function set_grant(index, lock, asker, token, ms)
  begin_writing(index)
  lock.grant(asker, token, call.now() + ms)
  lock.close()
  alert(lock, queue.first(KEYS[call.count + index]))
  return token
end

-- Grants a read lock beside the write grant that it is to replace, ahead of the queue. Replies with
-- the token, or with 0 if the write grant is gone.
---@param index integer
---@param writer string the write grant's token
---@return number
function claim.join_writer(index, writer)
  local asker = owner.parse(ARGV[index])
  local lock = open(index, asker)
  local token = lock.token_of(asker)
    or require('shared').has_grant(KEYS[index], writer) and call.draw()
  return token and set_grant(index, lock, asker, token, asker.ttl) or 0
end

-- Leaves a grant to run out in `ms`. Replies with 1 if it was there, or else 0.
---@param index integer
---@param ms number
---@return integer
function claim.linger(index, ms)
  local asker, token = owner.parse_grant(ARGV[index])
  local lock = open(index, asker)
  if not token or lock.token_of(asker) ~= token then
    return 0
  end
  set_grant(index, lock, asker, token, ms)
  if lock.announce then
    lock.announce()
  end
  return 1
end

-- `what` is `leasehold:1:token:owner` to give up that grant, or an owner alone to give up
-- its place or whatever it has been granted. Replies with 1 if there was a grant, or else 0.
---@param index integer
---@param what string
---@param waiters string
---@return integer
function claim.give_up(index, what, waiters)
  local asker, token = owner.parse_grant(what)
  local lock = open(index, asker)
  local granted = lock.token_of(asker)
  local found = granted and (not token or granted == token)
  if found then
    lock.revoke(asker)
  end
  -- The grant goes even if the queue cannot be served.
  local ok, problem = pcall(function()
    local was_first = false
    if not token then
      local first = queue.first(waiters)
      was_first = first ~= nil and first.text == asker.text
      queue.leave(waiters, asker)
    end
    local first, moved = hand_off(lock, waiters, asker)
    if moved or was_first or lock.must_ask then
      alert(lock, first)
    end
  end)
  lock.close()
  if not ok and not found then
    error(problem, 0)
  end
  return found and 1 or 0
end

-- Gives up what the claim's argument names.
---@param index integer
---@return integer
function claim.release(index)
  return claim.give_up(index, ARGV[index], KEYS[call.count + index])
end

return claim
