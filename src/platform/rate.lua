-- Adds what one replica spent to the shared buckets. A bucket is stored as the time at which it will be full again.
--
-- KEYS    the buckets
-- ARGV    for each bucket, the microseconds that it takes to refill the spent tokens
-- Result  for each bucket, the microseconds until it is full

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local debts = {}
for index, key in ipairs(KEYS) do
  local debt = math.max((tonumber(redis.call('GET', key)) or 0) - now, 0) + ARGV[index]
  redis.call('SET', key, string.format('%d', now + debt), 'PX', string.format('%d', debt / 1000 + 1))
  debts[index] = debt
end
return debts
