-- Voids the entries of some tags again, and removes their marks.
-- ARGV: nonce, the delay of the second delete in ms, then a tag and an owner for each.
local tags, delay = void(), tonumber(ARGV[2])
set_marks(tags, 0)
if delay == 0 then return {} end

-- The second delete needs no timer: whatever is stored under a tag's tombstone expires when that lapses.
local lapses, tombstones = string.format('%d', now + delay), {}
for i, tag in ipairs(tags) do tombstones[2 * i - 1], tombstones[2 * i] = lapses, tag end
redis.call('ZADD', tombstones_key, 'GT', unpack(tombstones))
local ending = redis.call('PTTL', tombstones_key) < delay
if ending then redis.call('PEXPIRE', tombstones_key, 2 * delay) end
-- Readers ignore lapsed tombstones, so a small call removes them only now and then, by its nonce.
if ending or #tags > 8 or string.byte(ARGV[1]) < 16 then redis.call('ZREMRANGEBYSCORE', tombstones_key, '-inf', now) end
return {}
