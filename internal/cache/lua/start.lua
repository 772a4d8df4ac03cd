-- Makes both registries ready at once, on a Redis that is new to the instances.
-- ARGV: nonce, "1" to do that even for a registry that exists.
redis.call('DEL', none_key) -- This lets the writes below through when Redis is full.
for _, key in ipairs({marks_key, holders_key}) do
  if ARGV[2] == '1' or redis.call('EXISTS', key) == 0 then redis.call('HSET', key, '|ready', string.format('%d', now)) end
end

-- An earlier state of Redis has marks whose clears are lost. The live writers' are announced again.
local marks = redis.call('HGETALL', marks_key)
for i = 1, ARGV[2] == '1' and #marks or 0, 2 do
  if marks[i] ~= '|ready' then
    local list = ''
    for owner, lapses in owners(marks[i + 1]) do list = list .. struct.pack(ENTRY, owner, math.min(lapses, now + LEASE)) end
    save(marks_key, {[marks[i]] = list})
  end
end
return {}
