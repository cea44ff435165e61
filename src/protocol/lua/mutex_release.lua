-- Releases n mutexes, or leaves their queues: `release.lua` with quick paths.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n arguments as `claim.release` takes them, the start of the inboxes' names
-- Reply  for each claim, what `claim.release` replies, or the text of an error; or {'all', 1}

local count = #ARGV - 1

local queues = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count))

-- One command frees all the keys that hold their claim's value and that nobody waits for.
local replies = {}
if queues < count then
  local plain = {}
  replies = redis.call('MGET', unpack(KEYS, 1, count))
  for i = 1, count do
    replies[i] = replies[i] == ARGV[i]
      and (queues == 0 or redis.call('EXISTS', KEYS[count + i]) == 0)
      and 1
    plain[#plain + 1] = replies[i] and KEYS[i] or nil
  end
  if #plain > 0 and redis.call('DEL', unpack(plain)) == count then
    return count > 2 and { 'all', 1 } or replies
  end
end

return require('call').each(function(i)
  -- The grant must go even if the queue cannot be served.
  local ok, found = pcall(require('plain').hand_off, i)
  return ok and found or require('claim').release(i)
end, replies)
