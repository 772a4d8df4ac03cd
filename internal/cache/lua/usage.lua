-- Adds to the fleet's counts of lookups and writes. Losing them only delays a decision.
-- ARGV: nonce, the counts' life in ms, then a table, its lookups and its writes for each.
-- Returns for each table both totals, and 1 if it has a standing mark.
redis.call('DEL', none_key) -- This lets the writes below through when Redis is full.
local key, reply = base .. '|usage', {}
for i = 3, #ARGV, 3 do
  local standing = 0
  for owner in owners(redis.call('HMGET', marks_key, ARGV[i])[1]) do
    if string.sub(owner, -1) == 'S' then standing = 1 end
  end
  local n = #reply
  reply[n + 1] = redis.call('HINCRBY', key, ARGV[i] .. '|lookups', ARGV[i + 1])
  reply[n + 2] = redis.call('HINCRBY', key, ARGV[i] .. '|writes', ARGV[i + 2])
  reply[n + 3] = standing
end
redis.call('PEXPIRE', key, ARGV[2])
return reply
