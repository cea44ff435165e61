-- A mutex's key: a string, `leasehold:1:token:owner`, with a TTL.

local call = require('call')

local mutex = {}

---@param key string
---@return Lock
function mutex.open(key)
  local value = redis.pcall('GET', key)
  local token, holder
  if type(value) == 'string' then
    token, holder = string.match(value, '^leasehold:1:(%d+):(.*)$')
  end
  local free, revoked = not value, false
  ---@type number?, string?
  local expiry, conflict
  if value and not holder then
    expiry, conflict = require('foreign').judge(key, false)
  end

  ---@return number ms
  local function ends_at()
    if not expiry then
      local ttl = redis.call('PTTL', key)
      if ttl == -1 then
        error('CONFLICT its key has no TTL, so it would never come free', 0)
      end
      expiry = call.now() + ttl
    end
    return expiry
  end

  return {
    conflict = conflict,
    token_of = function(claim)
      return holder == claim.text and tonumber(token) or nil
    end,
    fits = function()
      return free
    end,
    grant = function(claim, granted, ends)
      token, holder, expiry, free, revoked = call.digits(granted), claim.text, ends, false, false
      redis.call('SET', key, 'leasehold:1:' .. token .. ':' .. holder, 'PXAT', call.digits(ends))
    end,
    revoke = function()
      holder, free, revoked = nil, true, true
    end,
    -- The key is deleted last, and only if no waiter took it over: in a slot that is migrating, a
    -- key cannot be written again once it is gone.
    close = function()
      if revoked then
        redis.call('DEL', key)
      end
    end,
    expiry = ends_at,
    rewind = function()
      local ttl = holder and string.match(holder, '^%d+:%x+:0(%d+):')
      if ttl and ends_at() > call.now() + ttl then
        redis.call('PEXPIRE', key, ttl)
        expiry = call.now() + ttl
      end
    end,
  }
end

return mutex
