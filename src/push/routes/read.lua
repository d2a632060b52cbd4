-- Reads the routes of several users.
--
-- KEYS    each user's HASH
-- Result  for each user one string, of "device connection replica expiry" for each route

local result = {}
for index, key in ipairs(KEYS) do result[index] = table.concat(redis.call('HGETALL', key), ' ') end
return result
