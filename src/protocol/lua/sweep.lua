-- Removes waiters and holders whose time is up: in bulk, so that many cost little more than one,
-- and within the budget.

local budget = require('budget')
local call = require('call')
local owner = require('owner')
local queue = require('queue')

local sweep = {}

-- Removes up to `most` waiters, or one if that is less.
---@param line Queue
---@param most number
function sweep.waiters(line, most)
  local members = redis.call('ZRANGEBYSCORE', line.key, '(' .. queue.living(), '(0', 'LIMIT', '0',
    call.digits(math.max(most, 1)))
  local count = #members
  for i = 1, count do
    members[count + i] = owner.parse(string.sub(members[i], 2)).text
  end
  if count > 0 then
    redis.call('ZREM', line.key, unpack(members))
  end
  budget.spend(math.max(count, 1))
  if line.kept_until then
    require('aside').tidy(line)
  end
end

-- Makes way past a dead waiter at the front, and says whether to look again.
---@param line Queue
---@return boolean
function sweep.front(line)
  line.moved = true
  if budget.left >= 1 then
    sweep.waiters(line, budget.left)
    return true
  end
  line.is_hidden = redis.call('ZCOUNT', line.key, '-inf', queue.living()) > 0
  line.unfinished = line.is_hidden or not require('rights').unlink(line.key)
  return false
end

-- Removes holders of a shared lock, with half of the budget: the rest is for its waiters.
---@param key string
---@param header string
---@param used number permits
---@return number used
---@return boolean has_more
function sweep.holders(key, header, used)
  local most = math.floor(budget.left / 2)
  if most < 1 then
    return used, true
  end
  local members = redis.call('ZRANGEBYSCORE', key, '1', call.digits(call.now()), 'LIMIT', '0',
    call.digits(most))
  local count = #members
  for i = 1, count do
    used, members[count + i] = used - owner.parse(members[i]).permits, '~' .. members[i]
  end
  budget.spend(count)
  redis.call('ZREM', key, unpack(members))
  redis.call('ZADD', key, call.digits(-used), header)
  return used, count == most and used > 0
end

return sweep
