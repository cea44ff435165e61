-- Releases n locks of any kind, or leaves their queues.
--
-- KEYS   n lock keys, n queues, the counter
-- ARGV   n arguments as `claim.release` takes them, the start of the inboxes' names
-- Reply  for each claim, what `claim.release` replies, or the text of an error

return require('call').each(require('claim').release)
