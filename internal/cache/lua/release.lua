-- Takes an instance off the bucket's list of holders, so that no writer waits for it.
-- ARGV: nonce, the holder.
redis.call('DEL', none_key) -- This lets the writes below through when Redis is full.
save(holders_key, {['|all'] = with(lookup(holders_key, {'|all'})[1], ARGV[2], 0)})
return {}
