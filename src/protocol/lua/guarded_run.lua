-- Runs a user's commands if the grant stands, and keeps their replies in a receipt.
--
-- KEYS   the lock's key, this try's receipt, the key of each command
-- ARGV   the grant, ms to keep the receipt, then for each command its name, the number of its
--        arguments and those
-- Reply  {{'refused'}}, or {{'ran', the replies, the complaint of the command that failed}}. The
--        complaint is empty if the command was not run because the replies had become too large

local key, receipt, grant, keep = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

local MAX_KEPT_BYTES, MAX_BYTES = 2 ^ 20, 2 ^ 22
-- Lua rounds integers from here on.
local INEXACT = 2 ^ 53

-- Reads a counter back, and gives it as a status: a colon and its digits.
---@param name string
---@param counter string
---@param field string
---@return table?
local function exact(name, counter, field)
  name = string.upper(name)
  local digits = name == 'HINCRBY' and redis.pcall('HGET', counter, field)
    or string.find(name, '^[DI][EN]CR') and redis.pcall('GET', counter)
  return type(digits) == 'string' and { ok = ':' .. digits } or nil
end

-- About how many bytes a reply has, or a number above MAX_BYTES.
---@param reply any
---@return number
local function size_of(reply)
  local size = 8 + (type(reply) == 'string' and #reply or 0)
  for i = 1, type(reply) == 'table' and #reply or 0 do
    size = size + size_of(reply[i])
    if size > MAX_BYTES then
      break
    end
  end
  return size
end

-- MGET gives nothing for a key of another type.
if redis.call('MGET', key)[1] ~= grant then
  local owner = require('owner')
  local claim, token = owner.parse_grant(grant)
  if claim.kind == 'mutex' or not owner.module_of(claim).holds(key, claim, token) then
    return { { 'refused' } }
  end
end
-- A server that cannot write says so here, before any command has run. No later error escapes.
if not redis.call('SET', receipt, '', 'NX', 'PX', keep) then
  return { 'this try has been seen before' }
end

local replies, complaint, at, size = {}, nil, 3, 0
for i = 1, #KEYS - 2 do
  if size > MAX_BYTES then
    complaint = ''
    break
  end
  local name, last = ARGV[at], at + 1 + ARGV[at + 1]
  local ok, reply = pcall(redis.pcall, name, KEYS[i + 2], unpack(ARGV, at + 2, last))
  if not ok or type(reply) == 'table' and reply.err then
    complaint = type(reply) == 'table' and reply.err or tostring(reply)
    break
  end
  local is_rounded = type(reply) == 'number' and math.abs(reply) >= INEXACT
  replies[i], at = is_rounded and exact(name, KEYS[i + 2], ARGV[at + 2]) or reply, last + 1
  size = size + size_of(reply)
end

local outcome = { 'ran', replies, complaint }
if size <= MAX_KEPT_BYTES then
  pcall(function()
    redis.call('SET', receipt, cmsgpack.pack(outcome), 'PX', keep)
  end)
end
return { outcome }
