-- Releases n read-write locks or semaphores, or leaves their queues: `release.lua` with a quick path
-- for a lock's only holder, if nobody waits.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n arguments as `claim.release` takes them, the start of the inboxes' names
-- Reply  for each claim, what `claim.release` replies, or the text of an error; or 1 for all

local count = #ARGV - 1

local queues = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count))

local replies, plain = {}, {}
for i = 1, queues < count and count or 0 do
  local token, holder = string.match(ARGV[i], '^leasehold:1:(%d+):(.*)$')
  -- By their scores: the one holder's token, the header, and that holder.
  local members = token and (queues == 0 or redis.call('EXISTS', KEYS[count + i]) == 0)
    and redis.pcall('ZRANGE', KEYS[i], '0', '3')
  replies[i] = members and #members == 3 and members[3] == holder
    and redis.call('ZCOUNT', KEYS[i], '-' .. token, '-' .. token) == 1 and 1 or false
  plain[#plain + 1] = replies[i] and KEYS[i] or nil
end
if #plain > 0 and redis.call('DEL', unpack(plain)) == count then
  return 1
end

return require('call').each(require('claim').release, replies)
