-- Reads both keys of a ledger atomically.
--
-- KEYS    the ledger's ZSET and HASH
-- Result  the mark, the members of the ZSET, and the fields of the HASH

local mark = tonumber(redis.call('HGET', KEYS[2], 'mark')) or 0
return { mark, redis.call('ZRANGE', KEYS[1], 0, -1), redis.call('HKEYS', KEYS[2]) }
