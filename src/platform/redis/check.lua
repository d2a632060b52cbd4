-- Fails unless the user may run every command that Tidings uses, and the server takes writes.
-- KEYS: keys of the installation that hold nothing else.
local key = KEYS[1]
local commands = {
  {'DEL', key}, {'EXISTS', key}, {'EXPIRE', key, 1}, {'GET', key}, {'HDEL', key, 1}, {'HGET', key, 1},
  {'HGETALL', key}, {'HKEYS', key}, {'HMGET', key, 1}, {'HSET', key, 1, 1}, {'PEXPIRE', key, 1}, {'SET', key, 1},
  {'TIME'}, {'ZADD', key, 1, 1}, {'ZCARD', key}, {'ZRANGE', key, 0, 0}, {'ZREM', key, 1},
}
local denied = {}
for _, command in ipairs(commands) do
  if not redis.acl_check_cmd(unpack(command)) then
    denied[#denied + 1] = command[1]
  end
end
if #denied > 0 then
  return redis.error_reply('ERR its ACL does not let this user run ' .. table.concat(denied, ', '))
end
redis.call('SET', key, 1, 'PX', 1)
return 1
