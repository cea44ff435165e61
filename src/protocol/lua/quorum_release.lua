-- Releases n mutexes on one server of a quorum. It goes by the owner, which is new for each claim,
-- since a server that voted late still has a token of its own drawing.
--
-- KEYS   n lock keys
-- ARGV   n owners
-- Reply  for each claim, 1 if the key was that owner's, or else 0

local replies = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  local holder = string.match(replies[i] or '', '^leasehold:1:%d+:(.*)$')
  replies[i] = holder == ARGV[i] and redis.call('DEL', KEYS[i]) or 0
end
return replies
