-- Releases n read-write locks or semaphores, or leaves their queues: `release.lua` with a quick
-- path for a lock's only holder, if nobody waits.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n arguments as `claim.release` takes them, the start of the inboxes' names
-- Reply  for each claim, what `claim.release` replies, or the text of an error; or {'all', 1}

local call = require('call')
local count = call.count

local queues = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count))
local has_time, now = pcall(call.now)
local until_now = has_time and queues < count and call.digits(now)

local replies, plain = {}, {}
for i = 1, until_now and count or 0 do
  local token, holder = string.match(ARGV[i], '^leasehold:1:(%d+):(.*)$')
  -- Every holder's token, the header, and every holder whose grant has ended.
  local members = token and (queues == 0 or redis.call('EXISTS', KEYS[count + i]) == 0)
    and redis.pcall('ZRANGEBYSCORE', KEYS[i], '-inf', until_now, 'LIMIT', '0', '3')
  replies[i] = members and #members == 2 and members[1] == '~' .. holder
    and redis.call('ZRANGEBYSCORE', KEYS[i], '-' .. token, '-' .. token)[1] == members[1]
    and 1 or false
  plain[#plain + 1] = replies[i] and KEYS[i] or nil
end
if #plain > 0 and redis.call('DEL', unpack(plain)) == count then
  return count > 2 and { 'all', 1 } or replies
end

return call.each(require('claim').release, replies)
