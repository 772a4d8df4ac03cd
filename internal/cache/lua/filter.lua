-- A Bloom filter is one string, so that eviction takes all of it or none: a 64-byte header, then the
-- bits. The header is the epoch and the three generations (32 bytes), then 32-bit numbers: bits,
-- hashes, capacity and keys added, then the build's start in milliseconds and its token.
local FILTER_HEADER = '>c32I4I4I4I4dc8'

-- Returns the keys of a table's filter, and of the one that is being built to replace it.
local function filter_keys(of) return of .. '|filter', of .. '|building' end

local function open_filter(key)
  local header = redis.pcall('GETRANGE', key, 0, 63)
  if type(header) ~= 'string' or #header ~= 64 then return nil end
  local f = {key = key}
  f.owner, f.bits, f.hashes, f.capacity, f.count, f.began, f.build = struct.unpack(FILTER_HEADER, header)
  return f
end

-- Reads, or with set sets, the bits of an ID, and returns whether all were set before. The
-- positions are those of filterBits.add in package bloom.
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

-- Adds IDs to the filter under a key, if there is one.
local function filter_add(key, ids)
  local f, added = open_filter(key), 0
  if not f then return end
  for _, id in ipairs(ids) do
    if not filter_has(f, id, true) then added = added + 1 end
  end
  if added > 0 then redis.call('BITFIELD', key, 'INCRBY', 'u32', 44 * 8, added) end
end

-- The milliseconds since the filter was last known to be complete. Outside inserts reach it only
-- through the daemon, which marks the bucket whenever it has caught up.
local function filter_age(f)
  return now - math.max(f.began, tonumber(redis.call('GET', base .. '|followed')) or 0)
end

