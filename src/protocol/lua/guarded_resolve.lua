-- Says what became of a try at guarded commands, and voids it if it has not run.
--
-- KEYS   the try's receipt
-- ARGV   ms to keep a receipt
-- Reply  {{'void'}}, {{'evicts'}} if a missing receipt proves nothing on this server, {{'ran'}} if
--        the replies were not kept, or what guarded_run.lua replied

local receipt, keep = KEYS[1], ARGV[1]

-- About as long as TCP goes on trying to deliver what was written to a connection.
local VOID_MS = '900000'

local kept = redis.call('GET', receipt)
if not kept or kept == 'void' then
  redis.call('SET', receipt, 'void', 'PX', VOID_MS)
  local stats = redis.pcall('INFO', 'stats')
  local has_evicted = type(stats) == 'string' and string.find(stats, '\nevicted_keys:[1-9]')
  return { { has_evicted and 'evicts' or 'void' } }
end
-- WAIT speaks only for what its own connection has written.
redis.call('PEXPIRE', receipt, keep)
return { kept == '' and { 'ran' } or cmsgpack.unpack(kept) }
