-- A mutex's grant whose owner has n for its permits serves up to n local turns. Their tokens are
-- the grant's and those that follow it, so the counter is raised past them. That is safe to repeat.

local call = require('call')

-- A lost counter starts again from the clock, so these never put it further ahead than this.
local MAX_LEAD_MS = 3

local tokens = {}

-- Says whether the later turns' tokens are the grant's to use.
---@param token number
---@param turns number
---@return boolean
function tokens.reserve(token, turns)
  local last = token + turns - 1
  return last < (call.now() + MAX_LEAD_MS) * 1000 and call.draw(last) > 0
end

return tokens
