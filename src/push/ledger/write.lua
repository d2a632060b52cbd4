-- Clears each ledger up to a cursor, records entries, extends its lifetime, and optionally repairs it. Every update of
-- a ledger goes through this one script, so an ack cannot land between reading the mark and recording an entry.
--
-- KEYS    for each device, a ZSET of user_seq by the time it falls due; a HASH of user_seq to event id, and 'mark'
-- ARGV    the window, ms until due, ms of lifetime, 1 to mend; then for each device its stored cursor, how many
--         entries follow, and their user_seq and event id in pairs
-- Result  for each device the mark, the entries that were new, and after mending the last overdue user_seq (0 if
--         none) and the orphans mended
--
-- Numbers are written back as the strings that they arrived as, because Lua formats only 14 significant digits.

local call, tonumber, ARGV = redis.call, tonumber, ARGV
local window, lifetime, mend = tonumber(ARGV[1]), ARGV[3], ARGV[4] == '1'
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local due_at = string.format('%d', now + ARGV[2])

-- Runs a command on chunks of `values`, because `unpack` takes a limited number. Returns the sum of the replies.
local function in_chunks(command, key, values, option)
  local sum = 0
  for first = 1, #values, 1000 do
    local last = math.min(first + 999, #values)
    if option then
      sum = sum + call(command, key, option, unpack(values, first, last))
    else
      sum = sum + call(command, key, unpack(values, first, last))
    end
  end
  return sum
end

local function in_window(user_seq, mark)
  local number = tonumber(user_seq)
  return number and number > mark and number <= mark + window
end

-- Repairs orphans: entries that are in only one of the two keys, as after Redis evicts the other. An orphan in the HASH
-- becomes due now. An orphan in the ZSET is removed, but is reported as overdue this once, so that the session checks
-- the timeline.
local function mend_orphans(due, events, mark)
  local overdue, mended, scheduled = 0, 0, {}
  local members = call('ZRANGE', due, 0, -1, 'WITHSCORES')
  for index = 1, #members, 2 do scheduled[members[index]] = tonumber(members[index + 1]) end
  for _, field in ipairs(call('HKEYS', events)) do
    if in_window(field, mark) then
      if not scheduled[field] then
        call('ZADD', due, string.format('%d', now), field)
        mended = mended + 1
      end
      if (scheduled[field] or now) <= now then overdue = math.max(overdue, tonumber(field)) end
      scheduled[field] = nil
    elseif field ~= 'mark' then
      call('HDEL', events, field)
      if not scheduled[field] then mended = mended + 1 end
    end
  end
  for member in pairs(scheduled) do
    call('ZREM', due, member)
    mended = mended + 1
    if in_window(member, mark) then overdue = math.max(overdue, tonumber(member)) end
  end
  return overdue, mended
end

-- All deletions come first, because a Redis that is out of memory refuses a script whose first write adds data.
--
-- A script that fails keeps its earlier writes, so neither key is written until the other is known to have the right
-- type. That is what the ZCARD is for.
local marks, at = {}, 5
for device = 1, #KEYS / 2 do
  local due, events, cursor = KEYS[2 * device - 1], KEYS[2 * device], tonumber(ARGV[at])
  marks[device] = tonumber(call('HGET', events, 'mark')) or 0
  if cursor > marks[device] then
    local covered = {}
    for _, field in ipairs(call('HKEYS', events)) do
      if (tonumber(field) or math.huge) <= cursor then covered[#covered + 1] = field end
    end
    if #covered == 0 then call('ZCARD', due) end
    in_chunks('ZREM', due, covered)
    in_chunks('HDEL', events, covered)
  end
  at = at + 2 + 2 * ARGV[at + 1]
end

local result = {}
at = 5
for device, mark in ipairs(marks) do
  local due, events, cursor = KEYS[2 * device - 1], KEYS[2 * device], tonumber(ARGV[at])
  if cursor > mark then
    mark = cursor
    call('HSET', events, 'mark', ARGV[at])
  end
  local fields, scores, count, first = {}, {}, 0, at + 2
  at = first + 2 * ARGV[at + 1]
  for index = first, at - 1, 2 do
    if in_window(ARGV[index], mark) then
      fields[count + 1], fields[count + 2] = ARGV[index], ARGV[index + 1]
      scores[count + 1], scores[count + 2] = due_at, ARGV[index]
      count = count + 2
    end
  end
  -- With NX, an entry that is recorded again keeps its due time.
  local added, overdue, mended = in_chunks('ZADD', due, scores, 'NX'), 0, 0
  in_chunks('HSET', events, fields)
  if mend then overdue, mended = mend_orphans(due, events, mark) end
  call('PEXPIRE', due, lifetime)
  call('PEXPIRE', events, lifetime)
  local last = #result
  result[last + 1], result[last + 2], result[last + 3], result[last + 4] = mark, added, overdue, mended
end
return result
