-- Acquiring and releasing in the order of arrival, for any kind of lock.

local budget = require('budget')
local call = require('call')
local owner = require('owner')
local queue = require('queue')

-- A lock's key, opened by the module of its kind.
---@class Lock
---@field conflict string? why this kind of lock cannot use the key
---@field must_ask boolean? whether only a waiter's own request can grant it the lock
---@field token_of fun(claim: Owner): number? the token of the claim's grant, if it has one
---@field fits fun(claim: Owner): boolean whether the claim could be granted beside the holders
---@field may_fit (fun(claim: Owner): boolean)? whether it might, once all expired holders are gone
---@field admits (fun(token: string): boolean)? whether the grant with this token lets a claim in
---@field grant fun(claim: Owner, token: number, expiry: number) adds a grant, or extends it
---@field revoke fun(claim: Owner) removes a grant that is there
---@field close fun() finishes writing
---@field expiry fun(): number the soonest that a holder could be gone unannounced
---@field rewind (fun(): boolean?)? cuts grants back to their TTL, and says if more may need it
---@field announce fun()? has waiters that are not in the queue look at the key again

local claim = {}

-- The keys that have had their own share of the budget.
local opened = {}

---@param index integer
---@param asker Owner
---@return Lock
local function open(index, asker)
  if not opened[KEYS[index]] then
    opened[KEYS[index]] = true
    budget.top_up()
  end
  return owner.module_of(asker).open(KEYS[index], asker)
end

-- A server that is out of memory allows this write, and then the rest of the script's.
---@param index integer
function claim.begin_writing(index)
  redis.call('PEXPIRE', KEYS[index], call.digits(math.max(redis.call('PTTL', KEYS[index]), 1)))
end

-- Has others carry on if the budget ran out, and if expired holders may be what keeps them waiting.
---@param lock Lock
---@param line Queue
---@param first Owner?
---@param reply number[]?
local function carry_on(lock, line, first, reply)
  if line.unfinished or first and lock.may_fit and not lock.fits(first) and lock.may_fit(first) then
    require('resume').later(line.key, reply)
  end
end

-- Replies with the token, with {token} if those of its local turns are reserved too, with 0 if
-- busy, with -1 if it must be asked again to tell, or with {ticket, position, ms until it should
-- check in}.
---@param index integer
---@param wait boolean
---@return number|number[]
function claim.acquire(index, wait)
  local asker, line = owner.parse(ARGV[index]), { key = KEYS[call.count + index] }
  local lock = open(index, asker)
  if lock.conflict then
    error('CONFLICT ' .. lock.conflict, 0)
  end
  local first, second = queue.first(line)
  local ticket = line.exists and tonumber(redis.call('ZSCORE', line.key, asker.text)) or nil
  if ticket and ticket >= 2 ^ 53 then
    ticket = require('aside').restore(line, asker, ticket)
    first, second = queue.first(line)
  end
  first = first and require('turn').hand_off(lock, line, asker, true, first, second)
  local token = lock.token_of(asker)
  if not token and first and first.kind ~= asker.kind then
    local kind = require('foreign').describe(first.kind)
    error('CONFLICT the name is being waited for as a ' .. kind, 0)
  end
  if token then
    claim.begin_writing(index)
  elseif not (first or line.is_hidden) and lock.fits(asker) and not queue.is_turn_kept(line) then
    token = call.draw()
    -- Its own entry may be among the dead that the budget has not reached.
    if ticket then
      queue.leave(line.key, asker)
    end
  end
  local is_rewinding = not token and lock.rewind and lock.rewind()
  if token then
    lock.grant(asker, token, call.now() + asker.ttl)
  end
  lock.close()
  if line.moved and first and first.text ~= asker.text then
    if lock.must_ask and lock.fits(first) then
      owner.tell(first, 'check', '')
    else
      require('turn').alert(lock, line, first)
    end
  end

  local joins = wait and not token
  local queued = joins and require('wait').join(lock, line, asker, first, ticket) or nil
  local has_turns = token and asker.has_turns and require('tokens').reserve(token, asker.permits)
  local reply = has_turns and { token } or token or queued
    or require('wait').refuse(lock, line, asker, first)
  line.unfinished = line.unfinished or is_rewinding
  carry_on(lock, line, first or queued and asker, queued)
  return reply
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
  local line = { key = KEYS[call.count + index] }
  claim.begin_writing(index)
  lock.grant(asker, token, call.now() + ms)
  lock.close()
  local first = queue.first(line)
  if first then
    require('turn').alert(lock, line, first)
  end
  carry_on(lock, line, first)
  return token
end

-- Grants the lock ahead of the queue: a read lock beside the write grant that it is to replace, or
-- a mutex in place of a grant on offer. Replies with the token, or with 0 if that grant is gone.
---@param index integer
---@param other string that grant's token
---@return number
function claim.enter_by(index, other)
  local asker = owner.parse(ARGV[index])
  local lock = open(index, asker)
  local token = lock.token_of(asker) or lock.admits(other) and call.draw()
  return token and set_grant(index, lock, asker, token, asker.ttl) or 0
end

-- Puts a mutex's grant on offer for `ms`. Replies with 1 if it is on offer, or else 0.
---@param index integer
---@param ms number
---@return integer
function claim.offer(index, ms)
  local asker, token = owner.parse_grant(ARGV[index])
  local lock, offered = open(index, asker), owner.on_offer(asker)
  if token and lock.token_of(asker) == token then
    set_grant(index, lock, offered, token, ms)
  end
  return lock.token_of(offered) == token and 1 or 0
end

-- Leaves a grant to run out in `ms`. Replies with 1 if it was there, or else 0.
---@param index integer
---@param ms number
---@return integer
function claim.linger(index, ms)
  local asker, token = owner.parse_grant(ARGV[index])
  local lock = open(index, asker)
  local lasting = lock.rewind and owner.uncapped(asker)
  if token and lasting and lock.token_of(lasting) == token then
    asker = lasting
  elseif not token or lock.token_of(asker) ~= token then
    return 0
  elseif lasting and ms > asker.ttl then
    lock.revoke(asker)
    asker = lasting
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
    budget.top_up()
  end
  -- The grant goes even if the queue cannot be served.
  local ok, problem = pcall(function()
    local line, was_first = { key = waiters }, false
    if not token then
      local first = queue.first(line)
      was_first = first ~= nil and first.text == asker.text
      queue.leave(waiters, asker)
      if line.kept_until then
        require('aside').tidy(line)
      end
    end
    local first, second = queue.first(line)
    first = first and require('turn').hand_off(lock, line, asker, false, first, second)
    if first and (line.moved or was_first or lock.must_ask) then
      require('turn').alert(lock, line, first)
    end
    carry_on(lock, line, first)
    -- The absent have no place to keep once a release finds nobody else to serve.
    if found and line.only_aside and not (line.moved or queue.is_turn_kept(line)) then
      require('aside').drop(line)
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
