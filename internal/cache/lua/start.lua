-- Makes both registries ready at once, on a Redis that is new to the instances.
-- ARGV: nonce, "1" if that is certain. Otherwise only a bucket with no sign of use counts as new.
redis.call('DEL', none_key) -- This lets the writes below through when Redis is full.
if ARGV[2] ~= '1' and redis.call('EXISTS', marks_key, holders_key, all_key, base .. '|schema') > 0 then return {} end
for _, key in ipairs({marks_key, holders_key}) do redis.call('HSET', key, '|ready', string.format('%d', now)) end

-- An earlier state of Redis has marks whose clears are lost. The live writers' are announced again.
local marks = redis.call('HGETALL', marks_key)
for i = 1, #marks, 2 do
  if marks[i] ~= '|ready' then
    local list = ''
    for owner, lapses in owners(marks[i + 1]) do list = list .. struct.pack(ENTRY, owner, math.min(lapses, now + LEASE)) end
    save(marks_key, {[marks[i]] = list})
  end
end
return {}
