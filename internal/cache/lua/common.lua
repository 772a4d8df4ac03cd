-- The start of every script. KEYS[1] names a bucket, or a table in one (see keys.go), and ARGV[1] is
-- a random nonce. There is no shebang: a script without one may write to a full Redis once it has
-- deleted something, and invalidation depends on that. LEASE is cache.Lease in ms.
local table_key = KEYS[1]
local base, table_name = string.match(table_key, '^(.-}:)(.*)$')
local all_key, generation_key = base .. '|all', table_key .. '|gen'
local tombstones_key = base .. '|settling'

-- While a cluster moves the bucket, a command with several missing keys fails. Without this one, a
-- script could overlook a key that is on the other node, or make a second one.
local none_key = base .. '|none'
redis.call('EXISTS', none_key, table_key)

-- rowid.NoRow: one absence stands for all impossible keys, and is stored whatever the limits are.
local NO_ROW = '%|none'

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- The clock makes the token differ when the same call is executed twice.
local token = ARGV[1] .. struct.pack('>I4', (clock[1] % 4000) * 1000000 + clock[2])

-- Given the stored generations, returns all three joined, minting those that were retired.
local function generations(all, own)
  if not all or #all ~= 8 then
    all = token
    redis.call('SET', all_key, all)
  end
  if not own or #own ~= 16 then
    own = (own and #own == 8 and own or token) .. token
    redis.call('SET', generation_key, own)
  end
  return all .. own
end

-- Whether a slot's value (see entry.go) belongs to header, a stamp and the three generations. Only
-- an absence depends on the last of them.
local function current(value, header)
  if not value or #value < 41 then return false end
  local length = string.byte(value) == 65 and 32 or 24
  return string.sub(value, 2, length + 1) == string.sub(header, 1, length)
end

