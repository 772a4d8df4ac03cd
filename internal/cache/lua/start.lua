-- Makes both registries ready at once, on a Redis that has no earlier history to forget.
-- ARGV: nonce, "1" to do that even for a registry that exists.
redis.call('DEL', none_key) -- This lets the writes below through when Redis is full.
for _, key in ipairs({marks_key, holders_key}) do
  if ARGV[2] == '1' or redis.call('EXISTS', key) == 0 then redis.call('HSET', key, '|ready', string.format('%d', now)) end
end
return {}
