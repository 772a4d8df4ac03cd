-- Enters an instance as the holder of local copies, or renews it. A marked row has no entry to hold.
-- ARGV: nonce, the holder, then an ID and its entry's version for each.
-- Returns the ms granted for each, which are 0 if the slot has changed.
local stored = redis.call('MGET', all_key, generation_key)
if not stored[1] or not stored[2] then return {} end -- The table has been retired.
local owned = stored[1] .. stored[2]

local reply, held = {}, {}
for i = 3, #ARGV, 2 do
  local id, version, granted = ARGV[i], ARGV[i + 1], 0
  if current(version, string.sub(version, 2, 9) .. owned) and redis.pcall('GETRANGE', table_key .. ':' .. id, 0, #version - 1) == version then
    granted, held[#held + 1] = holding_time(id), id
  end
  reply[#reply + 1] = granted
end
if #held > 0 then hold(ARGV[2], held) end
return reply
