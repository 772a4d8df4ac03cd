-- The steps of building a Bloom filter. ARGV: nonce, the step, the epoch, the step's time limit in
-- ms, then the step's own arguments.
local step, life = ARGV[2], ARGV[4]
local filter_key, building_key = filter_keys(table_key)
local stored = redis.call('MGET', all_key, generation_key)

-- Returns whether there is a usable filter, its age, keys and capacity, and keeps it from expiring.
if step == 'status' then
  local f = open_filter(filter_key)
  if not f or f.owner ~= ARGV[3] .. (stored[1] or '') .. (stored[2] or '') then return {0} end
  redis.call('PEXPIRE', filter_key, life)
  return {1, filter_age(f), f.count, f.capacity}
end

local owner = ARGV[3] .. generations(stored[1], stored[2])

-- ARGV: the build's token, bits, hashes, capacity. From here on, writers feed the new filter.
if step == 'begin' then
  -- A marked row may be an insert that is not there to scan yet. Under a wider mark, any row may be.
  local wide, _, lost = lookup(marks_key, {'|all', table_name, table_name .. '|absences'})
  if lost > 0 or occupied(wide[1]) or occupied(wide[2]) or occupied(wide[3]) then return {0} end
  local marks, start, marked = redis.call('HGETALL', marks_key), table_name .. ':', {}
  for i = 1, #marks, 2 do
    if string.sub(marks[i], 1, #start) == start then marked[#marked + 1] = string.sub(marks[i], #start + 1) end
  end
  redis.call('SET', building_key, struct.pack(FILTER_HEADER, owner, ARGV[6], ARGV[7], ARGV[8], 0, now, ARGV[5]), 'PX', life)
  redis.call('SETRANGE', building_key, 64 + ARGV[6] / 8 - 1, '\0')
  filter_add(building_key, marked)
  return {1}
end

local f = open_filter(building_key)
if not f or f.owner ~= owner or f.build ~= ARGV[5] then return {0} end

-- ARGV: the build's token, an offset, scanned bits to merge in there.
if step == 'merge' then
  local offset, scanned, fed = 64 + ARGV[6], table_key .. '|scanned', table_key .. '|fed'
  redis.call('SET', scanned, ARGV[7], 'PX', life)
  redis.call('SET', fed, redis.call('GETRANGE', building_key, offset, offset + #ARGV[7] - 1), 'PX', life)
  redis.call('BITOP', 'OR', scanned, scanned, fed)
  redis.call('SETRANGE', building_key, offset, redis.call('GET', scanned))
  redis.call('DEL', scanned, fed)
  return {1}
end

-- ARGV: the build's token, the number of keys scanned. The old filter answers until this moment.
redis.call('BITFIELD', building_key, 'INCRBY', 'u32', 44 * 8, ARGV[6])
redis.call('RENAME', building_key, filter_key)
redis.call('PEXPIRE', filter_key, life)
return {1}
