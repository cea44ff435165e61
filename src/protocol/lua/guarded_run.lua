-- Runs a user's commands if the grant stands, and keeps their replies in a receipt.
--
-- KEYS   the lock's key, this try's receipt, the key of each command
-- ARGV   the grant, ms to keep the receipt, then for each command its name, the number of its
--        arguments and those
-- Reply  {{'refused'}}, or {{'ran', the replies, the complaint of the command that failed}}

local key, receipt, grant, keep = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

local MAX_KEPT_BYTES = 2 ^ 20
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

local replies, complaint, at = {}, nil, 3
for i = 1, #KEYS - 2 do
  local name, last = ARGV[at], at + 1 + ARGV[at + 1]
  local ok, reply = pcall(redis.pcall, name, KEYS[i + 2], unpack(ARGV, at + 2, last))
  if not ok or type(reply) == 'table' and reply.err then
    complaint = type(reply) == 'table' and reply.err or tostring(reply)
    break
  end
  local is_rounded = type(reply) == 'number' and math.abs(reply) >= INEXACT
  replies[i], at = is_rounded and exact(name, KEYS[i + 2], ARGV[at + 2]) or reply, last + 1
end

local outcome = { 'ran', replies, complaint }
local is_packed, packed = pcall(cmsgpack.pack, outcome)
if is_packed and #packed <= MAX_KEPT_BYTES then
  redis.pcall('SET', receipt, packed, 'PX', keep)
end
return { outcome }
