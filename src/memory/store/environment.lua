-- What Redis gives a script, built on two functions of the store's.

---@type fun(...: string): any, fun(text: string): string
local command, sha1hex = ...

local redis = { pcall = command, sha1hex = sha1hex }

---@param ... string
---@return any
function redis.call(...)
  local reply = command(...)
  if type(reply) == 'table' and reply.err then
    error(reply)
  end
  return reply
end

---@param text string
---@return table
function redis.error_reply(text)
  return { err = text }
end

-- Only the store reads what is packed, so it need not be MessagePack. This is Lua's own notation.
---@param value any
---@return string
local function pack(value)
  if type(value) == 'table' then
    local fields = {}
    for key, field in pairs(value) do
      fields[#fields + 1] = '[' .. pack(key) .. ']=' .. pack(field)
    end
    return '{' .. table.concat(fields, ',') .. '}'
  end
  local format = ({ number = '%.17g', string = '%q' })[type(value)]
  return format and string.format(format, value) or tostring(value)
end

---@param packed string
---@return any
local function unpack(packed)
  return assert(loadstring('return ' .. packed))()
end

-- Turns a script's error into its reply.
---@param script function
---@return any
local function run_script(script)
  local ok, reply = pcall(script)
  if ok or type(reply) == 'table' then
    return reply
  end
  return { err = 'ERR ' .. tostring(reply) }
end

rawset(_G, 'redis', redis)
rawset(_G, 'cmsgpack', { pack = pack, unpack = unpack })
rawset(_G, 'run_script', run_script)

---@param _ table
---@param name string
local function refuse(_, name)
  error('a script may not use the global ' .. name)
end
setmetatable(_G, { __index = refuse, __newindex = refuse })
