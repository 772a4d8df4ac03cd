-- Picks one instance to refresh each entry, which stays readable meanwhile.
-- ARGV: nonce, the claim's time in ms, then an ID and its entry's version for each.
-- Returns 1 for each entry claimed and 0 for the others.
local reply = {}
for i = 3, #ARGV, 2 do
  local slot, version = table_key .. ':' .. ARGV[i], ARGV[i + 1]
  local claimed = redis.pcall('GETRANGE', slot, 0, #version - 1) == version
    and redis.call('SET', slot .. '|refresh', '', 'NX', 'PX', ARGV[2])
  reply[#reply + 1] = claimed and 1 or 0
end
return reply
