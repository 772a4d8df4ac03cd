-- Lists an instance, for one lease, among the holders of a slot, a table or the bucket.
local function enter(key, holder, lease)
  if redis.call('ZADD', key, now + lease, holder) == 1 then redis.call('ZREMRANGEBYSCORE', key, '-inf', now) end
  redis.call('PEXPIRE', key, lease)
end

-- Enters an instance as the holder of a slot's local copy. Returns the ms granted, which are never
-- more than the slot has left.
local entered = false
local function hold(slot, holder, lease)
  if not entered then
    entered = true
    enter(base .. '|holders', holder, lease)
    enter(table_key .. '|holders', holder, lease)
  end
  enter(slot .. '|holders', holder, lease)
  return math.max(math.min(lease, redis.call('PTTL', slot)), 0)
end

