-- A cache entry: a string, `leasehold:1:fresh until:content`, with a TTL.
--
-- `fresh until` is a time in ms, or 0 for an entry that is fresh for as long as it exists.

local call = require('call')

local entry = {}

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

-- Ends a load, and has everyone who waited for it look at the entry again, all at once.
---@param load string
---@param waiters string
function entry.wake_all(load, waiters)
  local owner = require('owner')
  local texts = redis.call('ZRANGEBYSCORE', waiters, '0', '+inf')
  redis.call('DEL', load, waiters)
  for _, text in ipairs(texts) do
    owner.tell(owner.parse(text), 'check', '')
  end
end

return entry
