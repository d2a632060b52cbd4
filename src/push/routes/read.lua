-- Reads the routes of several users.
--
-- KEYS    each user's HASH
-- Result  for each user one string, with a line "device connection replica expiry" for each route

local result = {}
for user, key in ipairs(KEYS) do
  local all, lines = redis.call('HGETALL', key), ''
  for index = 1, #all, 2 do lines = lines .. all[index] .. ' ' .. all[index + 1] .. '\n' end
  result[user] = lines
end
return result
