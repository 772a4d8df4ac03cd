-- Returns the marks' '|ready', which changes whenever they are lost, and the schema version. It mints
-- a version if DDL has deleted the last. ARGV: nonce.
redis.call('DEL', none_key) -- This lets the writes below through when Redis is full.
local _, ready = lookup(marks_key, {})
sweep(marks_key, 8)
local key = base .. '|schema'
local version = redis.call('GET', key)
if not version then
  version = token
  redis.call('SET', key, version)
end
return {ready, version}
