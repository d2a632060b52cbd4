-- Publishes or withdraws one route, unless the device has one of a later connection: a slow replica must
-- not undo a newer hello. It also drops the user's expired routes, which crashed replicas left.
--
-- KEYS    the user's HASH of device to "connection replica expiry"
-- ARGV    the device, its connection number, and to publish: the replica and the lifetime in seconds
-- Result  the route of another connection that the device had, if any

local routes, device, connection = KEYS[1], ARGV[1], tonumber(ARGV[2])
local now = tonumber(redis.call('TIME')[1])

local known
local all = redis.call('HGETALL', routes)
for index = 1, #all, 2 do
  local number, expiry = string.match(all[index + 1], '^(%d+) .* (%d+)$')
  if not number or tonumber(expiry) < now then
    redis.call('HDEL', routes, all[index])
  elseif all[index] == device then
    known = { connection = tonumber(number), text = all[index + 1] }
  end
end

if not known or known.connection <= connection then
  if ARGV[3] then
    redis.call('HSET', routes, device, string.format('%s %s %d', ARGV[2], ARGV[3], now + ARGV[4]))
    redis.call('EXPIRE', routes, ARGV[4])
  else
    redis.call('HDEL', routes, device)
  end
end
return known and known.connection ~= connection and known.text or false
