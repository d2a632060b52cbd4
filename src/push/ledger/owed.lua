-- Reads a ledger's size and age on Redis's clock, which is the one that wrote it.
--
-- KEYS    the ledger's ZSET
-- Result  its entries, and the ms since the first fell due: negative if that is still to come

local first = redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2]
local time = redis.call('TIME')
return { redis.call('ZCARD', KEYS[1]), first and time[1] * 1000 + math.floor(time[2] / 1000) - first or 0 }
