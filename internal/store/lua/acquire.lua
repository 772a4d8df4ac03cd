-- Takes a fill lease on each slot that has no current entry or lease.
-- ARGV: nonce, stamp, schema version, lease in ms, "1" to replace whatever is there, the epoch,
-- the age in ms up to which a Bloom filter counts, a holder or "", its lease in ms, then the IDs.
-- Returns nothing if the schema has changed. Otherwise it returns for each ID a text, a number, how
-- long absences are still settling, and the ms granted to the holder. The first two are:
--   an entry
--   "G" and a lease    granted; how long the slot is still settling
--   "B" and a lease    busy; the age of that lease
--   "F"                the filter says there is no such row
--   "P"                fills are paused
local lease_time, replace, filter_limit = tonumber(ARGV[4]), ARGV[5] == '1', tonumber(ARGV[7])
local holder, FIRST_ID = ARGV[8], 10
local keys = {base .. '|schema', all_key, generation_key}
for i = FIRST_ID, #ARGV do keys[i - FIRST_ID + 4] = table_key .. ':' .. ARGV[i] end
local values = redis.call('MGET', unpack(keys))
if values[1] ~= ARGV[3] then return {} end

local owned = generations(values[2], values[3])
local header = ARGV[2] .. owned
local lease = 'L' .. header .. token

local paused, settling = false, {}
if redis.call('EXISTS', base .. '|fences', base .. '|settling') > 0 then
  paused = fenced()
  local names = {'|all', table_name, table_name .. '|absences'}
  for i = FIRST_ID, #ARGV do names[i - FIRST_ID + 4] = table_name .. ':' .. ARGV[i] end
  settling = redis.call('ZMSCORE', base .. '|settling', unpack(names))
end
local function remaining(i) return math.max((tonumber(settling[i]) or 0) - now, 0) end

local filter = filter_limit > 0 and open_filter(filter_key)
if filter and (filter.owner ~= ARGV[6] .. owned or filter_age(filter) >= filter_limit) then filter = nil end

local reply, leased = {}, {}
for i = 4, #keys do
  local id, text, number, held = ARGV[i - 4 + FIRST_ID], values[i], 0, 0
  if leased[keys[i]] then -- to another caller, whose call was merged with this one
    text = 'B' .. lease
  elseif not replace and current(text, header) then
    if string.byte(text) == 76 then
      redis.call('DEL', base .. '|none') -- fails on a demoted server, where the lease cannot be settled
      text, number = 'B' .. text, lease_time - redis.call('PTTL', keys[i])
    end
  elseif paused then
    text = 'P'
  elseif filter and id ~= NO_ROW and not filter_has(filter, id) then
    text = 'F'
  else
    redis.call('SET', keys[i], lease, 'PX', lease_time)
    leased[keys[i]] = true
    text, number = 'G' .. lease, math.max(remaining(1), remaining(2), remaining(i))
  end
  if holder ~= '' and string.find(text, '^[GR]') then
    local room, granted = pcall(hold, keys[i], holder, tonumber(ARGV[9])) -- a full Redis must still give the entry
    held = room and granted or 0
  end
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4] = text, number, remaining(3), held
end
return reply
