-- Orders the attempts of a claim on a quorum. An owner's number is the claim's, then 15 digits for
-- the attempt. A request can arrive after those of a later attempt, and must leave their key alone.

local PARTS = '^(%d+)(' .. string.rep('%d', 15) .. ')(:.*)$'

local attempt = {}

-- Whether a request of `owner` may change a key of `holder`: the same claim, and no later attempt.
---@param owner string
---@param holder string?
---@return boolean
function attempt.covers(owner, holder)
  if holder == owner or not holder then
    return holder == owner
  end
  local claim, ours, rest = string.match(owner, PARTS)
  local other_claim, theirs, other_rest = string.match(holder, PARTS)
  return other_claim == claim and other_rest == rest and tonumber(theirs) < tonumber(ours)
end

return attempt
