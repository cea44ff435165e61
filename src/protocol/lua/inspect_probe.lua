-- Runs one command as a lock's script would, to see whether the server allows it.
--
-- KEYS   the key that the command names, if it is to be declared
-- ARGV   the command and its arguments, or nothing to try the script alone
-- Reply  1, or the command's error

local reply = #ARGV > 0 and redis.pcall(unpack(ARGV))
return type(reply) == 'table' and reply.err and reply or 1
