-- Acquires n locks of any kind.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n owners, the TTL in ms, the mode, the start of the inboxes' names
-- Reply  for each claim, what `claim.acquire` replies, or the text of an error
--
-- The mode is 1 to wait, 0 not to, or the token of the write grant that a reader is to join.

local call = require('call')
local claim = require('claim')
local mode = ARGV[call.count + 2]

return call.each(function(i)
  if #mode > 1 then
    return claim.join_writer(i, mode)
  end
  return claim.acquire(i, mode == '1')
end)
