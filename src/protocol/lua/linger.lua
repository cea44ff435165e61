-- Leaves n grants of any kind to run out, in place of releasing them.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n grants as `leasehold:1:token:owner`, their time in ms, the start of the inboxes' names
-- Reply  for each claim, what `claim.linger` replies, or the text of an error

local call = require('call')
local ms = tonumber(ARGV[call.count + 1]) --[[@as number]]

return call.each(function(i)
  return require('claim').linger(i, ms)
end)
