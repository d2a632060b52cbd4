-- Raises a conversation's cached version, and stores a snapshot if one is given. Fills and repairs can arrive late,
-- twice or out of order, so the version never falls, and only a higher version invalidates a snapshot.
--
-- KEYS    the conversation's HASH of 'version' and 'snapshot'
-- ARGV    the version, the lifetime in seconds, and for a fill the snapshot

local version, known = tonumber(ARGV[1]), tonumber(redis.call('HGET', KEYS[1], 'version')) or -1
if ARGV[3] and version >= known then
  redis.call('HSET', KEYS[1], 'version', ARGV[1], 'snapshot', ARGV[3])
elseif version > known then
  redis.call('HDEL', KEYS[1], 'snapshot')
  redis.call('HSET', KEYS[1], 'version', ARGV[1])
end
redis.call('EXPIRE', KEYS[1], ARGV[2])
