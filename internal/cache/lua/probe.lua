-- Fails where an announcement would: under an ACL that lacks a command, or with writes refused. It
-- leaves nothing behind. ARGV: nonce.
redis.call('DEL', marks_key)
redis.call('HSET', marks_key, 'probe', 0)
redis.call('HINCRBY', marks_key, 'probe', 1)
redis.call('HMGET', marks_key, 'probe')
redis.call('HRANDFIELD', marks_key)
redis.call('HGETALL', marks_key)
redis.call('HDEL', marks_key, 'probe')
return {}
