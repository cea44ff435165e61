-- Goes before a script, so that a real server runs it at the store's time.
--
-- That time is far ahead, so the server expires nothing by itself. The last two of ARGV, which the
-- script does not see, are the time in microseconds and the store's INFO.

---@diagnostic disable: undefined-global

local info, micros = table.remove(ARGV), tonumber(table.remove(ARGV))
local real, now = redis, math.floor(micros / 1000)

---@param number number
---@return string
local function digits(number)
  return string.format('%.0f', number)
end

---@param key string
---@return number ms negative as for PTTL
local function expiry(key)
  local at = real.pcall('PEXPIRETIME', key)
  -- Redis 6.2 lacks that. A TTL that is read within one millisecond gives the same.
  while type(at) ~= 'number' do
    local before, ttl, after = real.call('TIME'), real.call('PTTL', key), real.call('TIME')
    local ms = before[1] * 1000 + math.floor(before[2] / 1000)
    if ms == after[1] * 1000 + math.floor(after[2] / 1000) then
      at = ttl < 0 and ttl or ms + ttl
    end
  end
  return at
end

---@param send function
---@return function
local function at_fixed_time(send)
  return function(...)
    local words = { ... }
    local name, key, last = words[1], words[2], words[#words]
    if name == 'TIME' then
      return { digits(math.floor(micros / 1e6)), digits(micros % 1e6) }
    elseif name == 'INFO' then
      return info
    elseif name == 'PTTL' then
      local at = expiry(key)
      return at < 0 and at or at - now
    elseif name == 'PEXPIRE' or name == 'PEXPIREAT' then
      local at = last + (name == 'PEXPIRE' and now or 0)
      return send('PEXPIREAT', key, at > now and digits(at) or '1')
    elseif name == 'SET' and words[#words - 1] == 'PX' and tonumber(last) > 0 then
      words[#words - 1], words[#words] = 'PXAT', digits(now + last)
    end
    return send(unpack(words))
  end
end

for _, key in ipairs(real.call('KEYS', '*')) do
  local at = expiry(key)
  if at >= 0 and at < now then
    real.call('DEL', key)
  end
end

return setmetatable(
  { call = at_fixed_time(real.call), pcall = at_fixed_time(real.pcall) },
  { __index = real }
)
