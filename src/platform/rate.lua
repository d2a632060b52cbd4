-- Adds what one replica spent to the buckets that all share. A bucket is the time when it will be full again.
--
-- KEYS    the buckets
-- ARGV    for each, the microseconds that the spent tokens take to come back
-- Result  for each, the microseconds until it is full

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local debts = {}
for index, key in ipairs(KEYS) do
  local debt = math.max((tonumber(redis.call('GET', key)) or 0) - now, 0) + ARGV[index]
  redis.call('SET', key, string.format('%d', now + debt), 'PX', string.format('%d', debt / 1000 + 1))
  debts[index] = debt
end
return debts
