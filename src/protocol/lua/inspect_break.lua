-- Releases the grant that has a given token on its holder's behalf, and tells the holder to check.
--
-- KEYS   the lock's key, its queue, the counter, its Redisson queue
-- ARGV   the token, the start of the inboxes' names
-- Reply  {1} if there was such a grant, or else {0}, or {the text of an error}

local call = require('call')
local look = require('look')
local owner = require('owner')
local key, token, inboxes = KEYS[1], ARGV[1], ARGV[2]

-- The owner of the grant. For a lock with one holder, `claim.give_up` compares the tokens. That of
-- a local turn stands for its grant's.
---@param kind string
---@return string?
local function holder_of(kind)
  if kind == 'mutex' then
    local holder, first = owner.parse_grant(redis.call('GET', key))
    if first and holder.has_turns and token - first > 0 and token - first < holder.permits then
      token = call.digits(first)
    end
    return holder.text
  elseif kind == 'redisson' then
    return require(kind).holder(key, inboxes)
  elseif kind ~= '' and kind ~= 'foreign' then
    local score = '-' .. token
    local member = redis.call('ZRANGEBYSCORE', key, score, score, 'LIMIT', '0', '1')[1]
    return string.match(member or '', '^~(.*)$')
  end
end

return call.each(function()
  local kind = look.kind(key)
  local holder = holder_of(kind)
  if not holder then
    return 0
  end
  local grant = 'leasehold:1:' .. token .. ':' .. holder
  local found = require('claim').give_up(1, grant, KEYS[kind == 'redisson' and 4 or 2])
  if found == 1 then
    owner.tell(owner.parse(holder), 'check', '')
  end
  return found
end)
