-- Frees the replies in a receipt, which still bars its try.
--
-- KEYS   the receipt
-- Reply  {1}

redis.call('SET', KEYS[1], '', 'XX', 'KEEPTTL')
return { 1 }
