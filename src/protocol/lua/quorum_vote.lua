-- Takes n mutexes on one server of a quorum, or finds them taken already, for a full TTL. A key
-- that an earlier attempt of the claim has left counts as free.
--
-- KEYS   n lock keys, n queues (not used), the counter
-- ARGV   n owners, the TTL in ms, the longest TTL of any client in ms
-- Reply  for each claim, {server, 'granted', token}, {server, 'busy', holder},
--        {server, 'young', seconds until it votes}, or the text of an error.
--        `server` and `holder` are numbers that tell one from another.

local attempt = require('attempt')
local call = require('call')
local mutex = require('mutex')
local ttl, max_ttl = ARGV[call.count + 1], ARGV[call.count + 2]

---@param text string
---@return number
local function fingerprint(text)
  return tonumber(string.sub(redis.sha1hex(text), 1, 13), 16)
end

-- Read here and not once a connection, since a proxy can keep a connection open across a restart.
local info = redis.pcall('INFO', 'server')
info = type(info) == 'string' and info or ''
local uptime = string.match(info, 'uptime_in_seconds:(%d+)')
local run = string.match(info, 'run_id:(%x+)')
if not uptime or not run then
  return redis.error_reply('NOPERM a quorum needs INFO, to tell whether a server has restarted')
end
local server = fingerprint(run)
-- The uptime is a difference of whole seconds, so it may be up to one too high.
local too_young_by = math.ceil(max_ttl / 1000) + 1 - uptime

return call.each(function(i)
  local claim, lock = { text = ARGV[i] }, mutex.open(KEYS[i])
  if lock.conflict then
    error('CONFLICT ' .. lock.conflict, 0)
  end
  local token = lock.token_of(claim)
  if not token and not lock.fits(claim) then
    -- This raises the conflict of a key that has no TTL.
    lock.expiry()
    local value = redis.pcall('GET', KEYS[i])
    local holder = type(value) == 'string' and string.gsub(value, '^leasehold:1:%d+:', '') or ''
    if not attempt.covers(claim.text, holder) then
      return { server, 'busy', fingerprint(holder) }
    end
  end
  if too_young_by > 0 then
    return { server, 'young', too_young_by }
  end
  token = token or call.draw()
  lock.grant(claim, token, call.now() + ttl)
  return { server, 'granted', token }
end)
