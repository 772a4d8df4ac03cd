-- Enters an instance as the holder of local copies, or renews it.
-- ARGV: nonce, the holder, the lease in ms, then an ID and its entry's version for each.
-- Returns the ms granted for each: 0 if the slot has changed, and never more than the entry has left.
local holder, lease = ARGV[2], tonumber(ARGV[3])
local stored = redis.call('MGET', all_key, generation_key)
if not stored[1] or not stored[2] then return {} end -- retired
local owned = stored[1] .. stored[2]

local reply = {}
for i = 4, #ARGV, 2 do
  local slot, version, granted = table_key .. ':' .. ARGV[i], ARGV[i + 1], 0
  if current(version, string.sub(version, 2, 9) .. owned) and redis.pcall('GETRANGE', slot, 0, #version - 1) == version then
    granted = hold(slot, holder, lease)
  end
  reply[#reply + 1] = granted
end
return reply
