-- Cuts back the leases that have become too long because the server's clock was set back.
--
-- A lease is given its whole length again, from now. That ends no sooner than its owner counts on.

local budget = require('budget')
local call = require('call')
local owner = require('owner')
local queue = require('queue')

local clock = {}

-- The time of the last token or ticket, in ms.
---@type number?
local reached

-- Cuts back some of a shared lock's grants, the latest first, and says whether there were any.
---@param key string
---@return boolean
function clock.rewind_holders(key)
  -- There may be many holders, so they are read only if the counter shows that the clock went back.
  reached = reached or (tonumber(redis.pcall('GET', KEYS[2 * call.count + 1])) or 0) / 1000
  if reached <= call.now() + 1000 or budget.left < 1 then
    return false
  end
  local found, scores = redis.call('ZRANGE', key, '+inf', call.digits(reached), 'BYSCORE', 'REV',
    'LIMIT', '0', call.digits(math.ceil(budget.left / 2)), 'WITHSCORES'), {}
  budget.spend(#found)
  for i = 1, #found, 2 do
    local holder = owner.parse(found[i])
    if holder.is_capped and found[i + 1] + 0 > call.now() + holder.ttl then
      scores[#scores + 1] = call.digits(call.now() + holder.ttl)
      scores[#scores + 1] = holder.text
    end
  end
  if #scores > 0 then
    -- A server that is out of memory allows this write, and then the next.
    redis.call('PEXPIREAT', key, call.digits(found[2] + 0))
    redis.call('ZADD', key, unpack(scores))
  end
  return #scores > 0
end

-- Cuts back the lease of the first waiter, which has more than a whole one left, and all that are
-- longer than any can be, so that dead waiters still use up their time side by side. Its own comes
-- last, since it is what brings the next call here.
---@param line Queue
---@param first Waiter
function clock.rewind_waiters(line, first)
  line.unfinished, line.is_hidden = true, true
  if budget.left < 4 then
    return
  end
  local count, scores = math.floor(budget.left / 2), {}
  local found = redis.call('ZRANGEBYSCORE', line.key, '-inf',
    call.digits(-call.now() - queue.MAX_LEASE_MS - 1), 'WITHSCORES', 'LIMIT', '0',
    call.digits(count))
  for i = 1, #found, 2 do
    local waiter = queue.read(string.sub(found[i], 2), '0', found[i + 1])
    if waiter.text ~= first.text then
      scores[#scores + 1] = queue.new_lease(waiter, waiter.listened)
      scores[#scores + 1] = found[i]
    end
  end
  if #found < 2 * count then
    scores[#scores + 1] = queue.new_lease(first, first.listened)
    scores[#scores + 1] = '~' .. first.text
    line.unfinished, line.is_hidden = false, false
  end
  queue.begin_writing(line.key)
  redis.call('ZADD', line.key, unpack(scores))
  budget.spend(#scores - 2)
end

return clock
