-- Bounds what one call does about things that can pile up, since it keeps the server from all else.
--
-- Work is counted in steps. One is what it takes to remove a waiter or a holder along with others.

local budget = {
  -- For all the claims of the call together.
  left = 256,
  GRANT = 4,
}

-- Makes sure that there is enough for one grant, so that no lock's hand-off waits for another's.
function budget.top_up()
  budget.left = math.max(budget.left, budget.GRANT)
end

---@param steps number
function budget.spend(steps)
  budget.left = budget.left - steps
end

return budget
