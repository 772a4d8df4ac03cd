-- Starts a queue's new era, if it was drawn after the loss that the token stands for.
-- KEYS: the stream, the index, the state. ARGV: the token, the era.
if redis.call('HGET', KEYS[3], 'token') == ARGV[1] then
  redis.call('HSET', KEYS[3], 'history', string.match(ARGV[1], '^%w+'), 'era', ARGV[2], 'count', 0)
  redis.call('HDEL', KEYS[3], 'token')
end
return {}
