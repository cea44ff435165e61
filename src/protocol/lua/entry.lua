-- A cache entry: a string, `leasehold:1:fresh until:content`, with a TTL.
--
-- `fresh until` is a time in ms, or 0 for an entry that is fresh for as long as it exists.

local call = require('call')

local MOST_WOKEN = 128

local entry = {
  -- Holds a load's key while its waiters are woken, so that none of them is handed the load.
  WAKING = 'leasehold:1:0:0:0:0:mutex:1:0::',
}

-- An entry of another format counts as fresh: its reader evicts what it cannot decode.
---@param text string
---@return boolean
function entry.is_fresh(text)
  local fresh_until = string.match(text, '^leasehold:1:(%d+):') or '0'
  return fresh_until == '0' or tonumber(fresh_until) > call.now()
end

---@param key string
---@param content string
---@param fresh_for number ms
---@param stale_for number ms
function entry.write(key, content, fresh_for, stale_for)
  local fresh_until = stale_for > 0 and call.digits(call.now() + fresh_for) or '0'
  local text = 'leasehold:1:' .. fresh_until .. ':' .. content
  redis.call('SET', key, text, 'PX', call.digits(fresh_for + stale_for))
end

-- Ends a load, and has those who waited for it look at the entry again. If they are too many for
-- one call, each that looks wakes more.
---@param load string
---@param waiters string
function entry.wake(load, waiters)
  local owner = require('owner')
  local members = redis.call('ZRANGEBYSCORE', waiters, '-inf', '(0', 'WITHSCORES', 'LIMIT', '0',
    call.digits(MOST_WOKEN + 1))
  local is_all = #members <= 2 * MOST_WOKEN
  -- The longest leases come first, so the dead are last.
  local woken, rest_are_dead = {}, not is_all and -members[#members] <= call.now()
  for i = 1, math.min(#members, 2 * MOST_WOKEN), 2 do
    woken[#woken + 1] = members[i]
    woken[#woken + 1] = string.sub(members[i], 2)
  end
  if is_all then
    redis.call('DEL', load, waiters)
  else
    redis.call('ZREM', waiters, unpack(woken))
    if rest_are_dead then
      redis.call('DEL', load)
      require('rights').unlink(waiters)
    else
      redis.call('SET', load, entry.WAKING, 'PX', '1000')
      -- The first and the last stay in line. When the first leaves it, even by an earlier release's
      -- script, the next is told.
      for _, text in ipairs({
        redis.call('ZRANGEBYSCORE', waiters, '0', '+inf', 'LIMIT', '0', '1')[1],
        redis.call('ZRANGE', waiters, '-1', '-1')[1],
      }) do
        owner.tell(owner.parse(text), 'check', '')
      end
    end
  end
  for i = 2, #woken, 2 do
    owner.tell(owner.parse(woken[i]), 'check', '')
  end
end

return entry
