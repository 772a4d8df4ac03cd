-- Empties slots and retires generations.
-- ARGV: nonce, scope (see Scope in invalidate.go), "1" if the schema has changed, the delay of the
-- second delete in ms, a fence's owner or "", its time in ms or 0 to lift it, the ms to wait if
-- the bucket's mark is missing, then the IDs.
-- Returns the schema version, then for each local copy its holder, the ms left of its lease, and its
-- ID, or "" for all that the call covers.
local scope, delay = ARGV[2], tonumber(ARGV[4])
local FIRST_ID = 8

-- The delete comes first, so that the writes below are let through when Redis is full.
local doomed = {none_key}
local settling, all_holders, settled = {}, nil, string.format('%d', now + delay)
local function settle(name)
  settling[#settling + 1] = settled
  settling[#settling + 1] = name
end
local ids, seen = {}, {} -- merged calls repeat IDs
for i = FIRST_ID, #ARGV do
  local id = ARGV[i]
  if not seen[id] then
    seen[id], ids[#ids + 1] = true, id
    doomed[#doomed + 1] = table_key .. ':' .. id
    doomed[#doomed + 1] = table_key .. ':' .. id .. '|last'
    settle(table_name .. ':' .. id)
  end
end
if scope == '3' then
  doomed[#doomed + 1], all_holders = all_key, base .. '|holders'
  settle('|all')
elseif scope == '2' then
  doomed[#doomed + 1], all_holders = generation_key, table_key .. '|holders'
  settle(table_name)
end
if ARGV[3] == '1' then doomed[#doomed + 1] = base .. '|schema' end
redis.call('DEL', unpack(doomed))

if scope == '1' then
  local own = redis.call('MGET', generation_key)[1]
  if own then redis.call('SET', generation_key, string.sub(own, 1, 8)) end
  settle(table_name .. '|absences')
end

-- Adds members, scored by when they lapse, to a set that lives as long as any of them.
local function add_lapsing(key, life, members)
  redis.call('ZADD', key, 'GT', unpack(members))
  local ending = redis.call('PTTL', key) < life
  if ending then redis.call('PEXPIRE', key, 2 * life) end
  -- Readers ignore lapsed members, so a small call only now and then (by its nonce) clears them away.
  if ending or #members > 16 or string.byte(ARGV[1]) < 16 then redis.call('ZREMRANGEBYSCORE', key, '-inf', now) end
end

-- The second delete: whatever is stored while a name is settling expires when it has settled.
if delay > 0 and #settling > 0 then add_lapsing(base .. '|settling', delay, settling) end

if ARGV[5] ~= '' then
  local fence, life = ARGV[5] .. table_name, tonumber(ARGV[6])
  if life > 0 then
    add_lapsing(base .. '|fences', life, {now + life, fence})
  else
    redis.call('ZREM', base .. '|fences', fence)
  end
end

local version, mark = unpack(redis.call('MGET', base .. '|schema', mark_key))
local reply = {version or ''}
local wait = tonumber(ARGV[7])
local forgotten = (tonumber(mark) or wait > 0 and set_mark(wait) or 0) - now
-- They count as one holder that never answers. The upper bound is for a clock that was set back.
if forgotten > 0 and forgotten <= wait then reply[2], reply[3], reply[4] = 'forgotten', forgotten, '' end
-- The usual write is done after one more call, in which the holders' key counts three times to tell it
-- from the filters'.
local table_holders = all_holders or table_key .. '|holders'
local extras = redis.call('EXISTS', filter_key, building_key, table_holders, table_holders, table_holders)
local has_filter, has_holders = extras % 3 > 0, extras >= 3

for _, key in ipairs(has_filter and {filter_key, building_key} or {}) do
  local filter, added = open_filter(key), 0
  if filter then
    for _, id in ipairs(ids) do
      if not filter_has(filter, id, true) then added = added + 1 end
    end
    if added > 0 then redis.call('BITFIELD', key, 'INCRBY', 'u32', 44 * 8, added) end
  end
end

if not has_holders then return reply end

-- Holders stay listed until their leases end: the next writer cannot know that this one told them.
local open = {}
local function report(key, id)
  local holders = redis.call('ZRANGEBYSCORE', key, now, '+inf', 'WITHSCORES')
  for i = 1, #holders, 2 do
    local holder, n = holders[i], #reply
    if open[holder] == nil then open[holder] = redis.call('ZSCORE', base .. '|holders', holder) end -- false once it has closed
    if open[holder] then reply[n + 1], reply[n + 2], reply[n + 3] = holder, holders[i + 1] - now, id end
  end
end
if all_holders then
  report(all_holders, '')
else
  for _, id in ipairs(ids) do report(table_key .. ':' .. id .. '|holders', id) end
end
return reply
