-- Returns the bucket's schema version, minting one if DDL has deleted it.
-- ARGV: nonce, the ms to wait if the bucket's mark is missing.
local key = base .. '|schema'
local version, mark = unpack(redis.call('MGET', key, mark_key))
if not mark then set_mark(ARGV[2]) end
if not version then
  version = token
  redis.call('DEL', key) -- lets the write through when Redis is full
  redis.call('SET', key, version)
end
return {version}
