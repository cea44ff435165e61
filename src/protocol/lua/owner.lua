-- Reads owners, `number:client:ttl:kind:permits:pid:host:label`, and writes to their inboxes.

---@class Owner
---@field text string
---@field number string the claim's number in its client
---@field client string
---@field ttl number ms
---@field is_capped boolean whether its TTL starts with 0, so that no grant should outlast it
---@field kind string
---@field permits number
---@field is_candidate boolean whether its permits are written `01`, so that it has observers
---@field has_turns boolean? whether it is a mutex's, and its permits count local turns

local owner = {}

---@param text string
---@return Owner
function owner.parse(text)
  local number, client, ttl, kind, permits = string.match(text, '^(%d+):(%x+):(%d+):(.-):(%d+):')
  if not number then
    error('CONFLICT a key that leasehold needs holds something else', 0)
  end
  return {
    text = text,
    number = number,
    client = client,
    ttl = tonumber(ttl),
    is_capped = string.byte(ttl) == 48,
    kind = kind,
    permits = tonumber(permits),
    is_candidate = permits == '01',
    has_turns = kind == 'mutex' and tonumber(permits) > 1 or nil,
  }
end

-- Reads `leasehold:1:token:owner`, or an owner alone.
---@param text string
---@return Owner
---@return number? token
function owner.parse_grant(text)
  local token, rest = string.match(text, '^leasehold:1:(%d+):(.*)$')
  return owner.parse(rest or text), tonumber(token)
end

-- The same owner, for a grant that is meant to outlast its TTL.
---@param claim Owner
---@return Owner
function owner.uncapped(claim)
  return owner.parse((string.gsub(claim.text, '^(%d+:%x+:)0', '%1')))
end

-- The owner of a mutex's grant that is on offer. Its permits are written `001`, so no request of
-- the claim that had it matches any more.
---@param claim Owner
---@return Owner
function owner.on_offer(claim)
  return owner.parse((string.gsub(owner.uncapped(claim).text, ':mutex:%d+:', ':mutex:001:', 1)))
end

-- The module that knows the key of the claim's kind.
---@param claim Owner
---@return any
function owner.module_of(claim)
  return require((claim.kind == 'mutex' or claim.kind == 'redisson') and claim.kind or 'shared')
end

-- A message is only a hint, so a user who may not publish still releases and hands off.
---@param to Owner
---@param verb string
---@param rest string
---@return boolean was_heard on this server, by anybody
function owner.tell(to, verb, rest)
  local count = redis.pcall('PUBLISH', ARGV[#ARGV] .. to.client, verb .. ' ' .. to.number .. rest)
  return type(count) == 'number' and count > 0
end

-- Whether the claim's client is subscribed on this very server. It may be on another of a cluster.
---@param claim Owner
---@return boolean? nil if the user may not find out
function owner.listens(claim)
  local count = require('rights').count_listeners(ARGV[#ARGV] .. claim.client)
  if type(count) == 'number' then
    return count > 0
  end
end

return owner
