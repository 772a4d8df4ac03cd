-- Appends a batch of records to a write-behind queue: see stream.go.
-- KEYS: the stream, the index, the state.
-- ARGV: producer, batch number, era, the most records to hold, then a row's ID and a write for each.
-- Returns one of:
--   "queued", how many of the records were, the queue's length
--   "stale"                  the producer has given this batch up
--   "era", the current era   the batch was for another
--   "lost", the last era, a token for anchor.lua
local stream, index, state = KEYS[1], KEYS[2], KEYS[3]
local producer, batch = 'producer:' .. ARGV[1], tonumber(ARGV[2])
local known = redis.call('HMGET', state, producer, 'history', 'era', 'count', 'token')
local last, last_taken = string.match(known[1] or '0 0', '^(%d+) (%d+)')
local length = redis.call('XLEN', stream)
if batch == 0 or batch < tonumber(last) then return {'stale'} end
if batch == tonumber(last) then return {'queued', tonumber(last_taken), length} end

local clock = redis.call('TIME')
local history = string.match(redis.call('INFO', 'replication'), 'master_replid:(%w+)')
local era, count, token = tonumber(known[3]) or 0, tonumber(known[4]) or 0, known[5]
if known[2] ~= history or count > 2 ^ 40 - 2 ^ 20 then
  if not token or string.sub(token, 1, #history) ~= history then
    token = history .. ' ' .. ARGV[1] .. ' ' .. clock[1] .. '.' .. clock[2]
    redis.call('HSET', state, 'token', token)
  end
  return {'lost', era, token}
end
if era ~= tonumber(ARGV[3]) then return {'era', era} end

local taken = math.max(0, math.min((#ARGV - 4) / 2, tonumber(ARGV[4]) - length))
local members = {}
for i = 1, taken do
  local row, write = ARGV[3 + 2 * i], ARGV[4 + 2 * i]
  redis.call('XADD', stream, string.format('%d-%d', era, count + i), 'row', row, 'write', write)
  members[2 * i - 1], members[2 * i] = '0', row .. '|' .. struct.pack('>I3I5', era, count + i) .. write
end
if taken > 0 then redis.call('ZADD', index, unpack(members)) end
redis.call('HSET', state, 'count', string.format('%d', count + taken), producer, ARGV[2] .. ' ' .. taken .. ' ' .. clock[1])

-- Each new producer clears away those that have been silent for a day.
if not known[1] then
  local fields = redis.call('HGETALL', state)
  for i = 1, #fields, 2 do
    local seen = string.match(fields[i + 1], '^%d+ %d+ (%d+)$')
    if seen and clock[1] - seen > 86400 then redis.call('HDEL', state, fields[i]) end
  end
end
return {'queued', taken, length + taken}
