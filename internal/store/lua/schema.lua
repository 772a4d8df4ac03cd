-- Returns the bucket's schema version, minting one if DDL has deleted it.
local key = base .. '|schema'
local version = redis.call('MGET', key, all_key)[1]
if not version then
  version = token
  redis.call('DEL', key) -- lets the write through when Redis is full
  redis.call('SET', key, version)
end
return {version}
