-- The only code that changes a ledger: clears it to a cursor, records entries, renews its lifetime, and on
-- request mends it. As one script, an ack cannot fall between the look at the mark and the record.
--
-- KEYS    a ZSET of user_seq by the time it falls due; a HASH of user_seq to event id, and 'mark'
-- ARGV    the stored cursor, the window, ms until due, ms of lifetime, 1 to mend, then user_seq and event id in pairs
-- Result  the mark, then the entries that were new; or after mending, the last overdue user_seq (0 if none) and the
--         orphans mended
--
-- Numbers are written as the strings that they came as, since Lua would print only 14 digits.

local due, events = KEYS[1], KEYS[2]
local cursor, window, mend = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[5] == '1'

-- A script that fails keeps its earlier writes. So both keys are read first: after the first write, neither a
-- key of the wrong type nor a lack of memory can stop it.
local mark = tonumber(redis.call('HGET', events, 'mark')) or 0
redis.call('ZCARD', due)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- `unpack` takes only so many values. Gives the sum of the answers.
local function in_chunks(command, key, values, option)
  local sum = 0
  for first = 1, #values, 1000 do
    local last = math.min(first + 999, #values)
    if option then
      sum = sum + redis.call(command, key, option, unpack(values, first, last))
    else
      sum = sum + redis.call(command, key, unpack(values, first, last))
    end
  end
  return sum
end

if cursor > mark then
  mark = cursor
  local covered = {}
  for _, field in ipairs(redis.call('HKEYS', events)) do
    if (tonumber(field) or math.huge) <= mark then covered[#covered + 1] = field end
  end
  in_chunks('HDEL', events, covered)
  in_chunks('ZREM', due, covered)
  -- Last, since a Redis that is full refuses a script that begins by adding.
  redis.call('HSET', events, 'mark', ARGV[1])
end

local function in_window(user_seq)
  local number = tonumber(user_seq)
  return number and number > mark and number <= mark + window
end

local fields, scores, due_at = {}, {}, string.format('%d', now + ARGV[3])
for index = 6, #ARGV, 2 do
  if in_window(ARGV[index]) then
    local at = #fields
    fields[at + 1], fields[at + 2] = ARGV[index], ARGV[index + 1]
    scores[at + 1], scores[at + 2] = due_at, ARGV[index]
  end
end
in_chunks('HSET', events, fields)
-- NX: a repeat keeps its due time.
local result = { mark, in_chunks('ZADD', due, scores, 'NX') }
if mend then
  -- Half an entry is what eviction of one key leaves. With its event it falls due now. Without, it goes, but
  -- is reported as overdue this once, so that the session looks at the timeline.
  local overdue, mended, scheduled = 0, 0, {}
  local members = redis.call('ZRANGE', due, 0, -1, 'WITHSCORES')
  for index = 1, #members, 2 do scheduled[members[index]] = tonumber(members[index + 1]) end
  for _, field in ipairs(redis.call('HKEYS', events)) do
    if in_window(field) then
      if not scheduled[field] then
        redis.call('ZADD', due, string.format('%d', now), field)
        mended = mended + 1
      end
      if (scheduled[field] or now) <= now then overdue = math.max(overdue, tonumber(field)) end
      scheduled[field] = nil
    elseif field ~= 'mark' then
      redis.call('HDEL', events, field)
      if not scheduled[field] then mended = mended + 1 end
    end
  end
  for member in pairs(scheduled) do
    redis.call('ZREM', due, member)
    mended = mended + 1
    if in_window(member) then overdue = math.max(overdue, tonumber(member)) end
  end
  result = { mark, overdue, mended }
end

redis.call('PEXPIRE', due, ARGV[4])
redis.call('PEXPIRE', events, ARGV[4])
return result
