-- Voids the entries of some tags, and marks the tags so that they are not filled.
-- ARGV: nonce, the marks' life in ms, then a tag and an owner for each.
-- Returns the marks' '|ready' and the schema version. Then, for each local copy, it returns the
-- holder, the ms left of its lease, and the tag, or "" for all of them.
local tags, rows = void()
local reply = {set_marks(tags, tonumber(ARGV[2])), redis.call('GET', base .. '|schema') or ''}

-- The rows may be new, and a Bloom filter must have a key before its row can be seen.
for name, ids in pairs(rows) do
  local filter_key, building_key = filter_keys(base .. name)
  if redis.call('EXISTS', filter_key, building_key) > 0 then
    filter_add(filter_key, ids)
    filter_add(building_key, ids)
  end
end

local function report(holder, left, tag)
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = holder, left, tag
end

tags[#tags + 1] = '|all'
local lists, _, forgotten = lookup(holders_key, tags)
if forgotten > 0 then report('forgotten', forgotten, '') end -- They are one holder that never answers.
local listed = table.remove(lists)
if not listed then return reply end

-- An instance that closes leaves the bucket's list. Otherwise a holder stays listed until its lease
-- ends, since the next writer cannot know that this one has told it.
local open = {}
for holder in owners(listed) do open[holder] = true end
for i, list in ipairs(lists) do
  for holder, lapses in owners(list) do
    if open[holder] then report(holder, lapses - now, tags[i]) end
  end
end
return reply
