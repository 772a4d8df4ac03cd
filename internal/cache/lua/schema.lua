-- Ends the schema version. Returns 1 if a write of another pool may be under way, and otherwise 0.
-- ARGV: nonce, the text that starts the caller's own owners.
redis.call('DEL', base .. '|schema')
local marks = redis.call('HGETALL', marks_key)
for i = 1, #marks, 2 do
  for owner in owners(marks[i] ~= '|ready' and marks[i + 1]) do
    if string.sub(owner, 1, #ARGV[2]) ~= ARGV[2] then return {1} end
  end
end
return {0}
