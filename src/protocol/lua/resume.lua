-- Has the work that a call left unfinished carried on. Any waiter's acquire does that, whatever its
-- release, so some waiters are told to ask.
--
-- The same few are chosen each time, so that the whole line does not come running.

local call = require('call')
local owner = require('owner')
local queue = require('queue')

-- Counted from the back of the line, and far apart, since neighbours tend to die together.
local PLACES = { 0, 1, 100, 1000, 10000 }
local ENOUGH_HEARD, MOST_TOLD = 2, 4
-- More than one client keeps in a queue.
local MOST_SCANNED = '1100'
-- For how many queues one call looks so hard. In each of the rest, one waiter is asked back.
local MOST_SEARCHES = 8
-- When the asker comes back, in case those that heard do nothing.
local FALLBACK_MS = 250

local resume = {}

-- For each queue that needs it, a reply that says when to check in, if there is one.
---@type table<string, number[]|false>
local unfinished = {}

-- Looks past the front for a waiter of a client that is there, and says whether one has heard.
---@param key string
---@param clients table<string, boolean> those that have been told
---@return boolean
local function tell_nearest(key, clients)
  local told = 0
  for _, text in ipairs(redis.call('ZRANGEBYSCORE', key, '0', '(' .. queue.ASIDE, 'LIMIT', '0',
    MOST_SCANNED)) do
    local client = string.match(text, ':(%x+):')
    if not clients[client] then
      clients[client], told = true, told + 1
      if owner.tell(owner.parse(text), 'check', '') then
        return true
      elseif told == MOST_TOLD then
        break
      end
    end
  end
  return false
end

-- Tells living waiters of different clients, and says whether any is known to have heard.
---@param key string
---@param is_thorough boolean
---@return boolean
---@return table<string, boolean> clients those that have been told
local function tell_some(key, is_thorough)
  local clients, told, heard = {}, 0, 0
  ---@param text string
  ---@return boolean is_enough
  local function tell(text)
    local waiter = owner.parse(text)
    if not clients[waiter.client] and text ~= queue.KEPT_TURN then
      clients[waiter.client], told = true, told + 1
      heard = heard + (owner.tell(waiter, 'check', '') and 1 or 0)
    end
    return heard == ENOUGH_HEARD or told == MOST_TOLD
  end

  local last = is_thorough and redis.call('ZCOUNT', key, '-inf', '(' .. queue.ASIDE) - 1 or 0
  local places = {}
  for _, back in ipairs(PLACES) do
    -- The lower half of the set is leases.
    if 2 * back < last then
      local rank = call.digits(last - back)
      local text = redis.call('ZRANGE', key, rank, rank)[1]
      places[#places + 1] = string.sub(text, 1, 1) ~= '~' and '~' .. text or nil
    end
  end
  for i, score in ipairs(#places > 0 and redis.call('ZMSCORE', key, unpack(places)) or {}) do
    if -score >= call.now() + 1 and tell(string.sub(places[i], 2)) then
      return heard > 0, clients
    end
  end
  -- Those with the longest leases have been heard from last.
  local latest = redis.call('ZRANGEBYSCORE', key, '-inf', queue.living(), 'LIMIT', '0',
    is_thorough and '4' or '1')
  for _, lease in ipairs(latest) do
    if tell(string.sub(lease, 2)) then
      break
    end
  end
  return heard > 0, clients
end

---@param key string
---@param is_thorough boolean
---@return boolean was_heard
local function wake(key, is_thorough)
  local was_heard, clients = tell_some(key, is_thorough)
  return was_heard or is_thorough and tell_nearest(key, clients)
end

local function resume_all()
  local searches = MOST_SEARCHES
  for key, reply in pairs(unfinished) do
    searches = searches - 1
    local ok, was_heard = false, false
    if searches >= 0 or not reply then
      ok, was_heard = pcall(wake, key, searches >= 0)
    end
    if reply then
      reply[3] = math.min(reply[3], ok and was_heard and FALLBACK_MS or 1)
    end
  end
end

-- It waits for the end of the call, since a later claim could take a chosen waiter out of the line.
---@param key string
---@param reply number[]? to a claim that stays in this queue
function resume.later(key, reply)
  unfinished[key] = unfinished[key] or reply or false
  call.at_end = resume_all
end

return resume
