-- A Bloom filter is one string, so that eviction takes all of it or none: a 64-byte header, then the
-- bits. The header is the epoch and the three generations (32 bytes), then 32-bit numbers: bits,
-- hashes, capacity and keys added, then the build's start in milliseconds and its token.
local filter_key, building_key = table_key .. '|filter', table_key .. '|building'
local FILTER_HEADER = '>c32I4I4I4I4dc8'

local function open_filter(key)
  local header = redis.pcall('GETRANGE', key, 0, 63)
  if type(header) ~= 'string' or #header ~= 64 then return nil end
  local f = {key = key}
  f.owner, f.bits, f.hashes, f.capacity, f.count, f.began, f.build = struct.unpack(FILTER_HEADER, header)
  return f
end

-- Reads, or with set sets, the bits of an ID, and returns whether all were set before. The
-- positions are those of FilterBits.Add in filter.go.
local function filter_has(f, id, set)
  local digest = redis.sha1hex(id)
  local first, step = tonumber(string.sub(digest, 1, 8), 16), tonumber(string.sub(digest, 9, 16), 16)
  local args = {}
  for i = 0, f.hashes - 1 do
    local n = #args
    args[n + 1], args[n + 2], args[n + 3] = set and 'SET' or 'GET', 'u1', 512 + (first + i * step + i * i) % f.bits
    if set then args[n + 4] = 1 end
  end
  for _, bit in ipairs(redis.call(set and 'BITFIELD' or 'BITFIELD_RO', f.key, unpack(args))) do
    if bit == 0 then return false end
  end
  return true
end

-- The milliseconds since the filter was last known to be complete. Outside inserts reach it only
-- through the daemon, which marks the bucket whenever it has caught up.
local function filter_age(f)
  return now - math.max(f.began, tonumber(redis.call('GET', base .. '|followed')) or 0)
end

