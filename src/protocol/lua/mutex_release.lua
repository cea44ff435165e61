-- Releases n mutexes, or leaves their queues: `release.lua` with a quick path.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n arguments as `claim.release` takes them, the start of the inboxes' names
-- Reply  for each claim, what `claim.release` replies, or the text of an error

local count = #ARGV - 1

-- When every key holds its claim's value and nobody waits, one command frees them all.
local plain = redis.call('EXISTS', unpack(KEYS, count + 1, 2 * count)) == 0
if plain then
  local replies = redis.call('MGET', unpack(KEYS, 1, count))
  for i = 1, count do
    plain, replies[i] = plain and replies[i] == ARGV[i], 1
  end
  if plain then
    redis.call('DEL', unpack(KEYS, 1, count))
    return replies
  end
end

return require('call').each(require('claim').release)
