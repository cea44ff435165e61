-- What the claims of one call share: the time, the fencing counter and the reply.
--
-- For n claims, KEYS holds n lock keys, their n queues, then the counter. ARGV holds one argument
-- a claim, then those that they share. The last of these starts the name of every inbox.

---@class Call
---@field at_end fun()? runs when every claim has been served
local call = { count = math.floor((#KEYS - 1) / 2) }

local counter = KEYS[2 * call.count + 1]
---@type number?, number?
local micros, last

-- `tostring` and `..` round numbers of this size.
---@param number number
---@return string
function call.digits(number)
  -- This is much the quicker, but a 32-bit server gets it wrong.
  local digits = string.format('%d', number)
  return digits + 0 == number and digits or string.format('%.0f', number)
end

---@return number
local function now_micros()
  if not micros then
    local time = redis.pcall('TIME')
    micros = time.err and require('time').by_keys(time) * 1000 or time[1] * 1000000 + time[2]
  end
  return micros
end

---@return number ms
function call.now()
  return math.floor(now_micros() / 1000)
end

-- Draws a number above all drawn before, for a token or a ticket.
---@param at_least number?
---@return number
function call.draw(at_least)
  if not last then
    local stored = redis.call('GET', counter) or '0'
    if not string.find(stored, '^%d+$') or #stored > 16 or tonumber(stored) > 9e15 then
      error('CONFLICT the key of the fencing counter holds something else', 0)
    end
    last = math.max(tonumber(stored) --[[@as number]], now_micros() - 1)
  end
  last = math.max(last + 1, at_least or 0)
  return last
end

-- Runs `serve` for each claim that has no reply yet. An error becomes that claim's reply and spares
-- the others. It also cannot keep the counter from being saved: a script is not rolled back.
---@param serve fun(index: integer): any
---@param replies any[]?
---@return any[]
function call.each(serve, replies)
  replies = replies or {}
  for i = 1, call.count do
    if not replies[i] then
      local ok, reply = pcall(serve, i)
      replies[i] = not ok and type(reply) == 'table' and reply.err or reply
    end
  end
  if last then
    redis.call('SET', counter, call.digits(last))
  end
  if call.at_end then
    call.at_end()
  end
  return replies
end

return call
