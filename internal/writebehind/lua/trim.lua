-- Removes a queue's records before a position. It only deletes, so a full Redis lets it run.
-- KEYS: the stream, the index, the state. ARGV: the position as a stream ID and in binary, then the
-- IDs of the records' rows.
redis.call('XTRIM', KEYS[1], 'MINID', ARGV[1])
if redis.call('XLEN', KEYS[1]) == 0 then
  redis.call('UNLINK', KEYS[2])
  return {}
end
for i = 3, #ARGV do
  local row = ARGV[i] .. '|'
  redis.call('ZREMRANGEBYLEX', KEYS[2], '[' .. row, '(' .. row .. ARGV[2])
end
return {}
