-- Most sets have a few holders and nothing else. Such a set is a string, which is read and
-- written with the batch's counters: 's', then each holder's lapse and name, by lapse.

local SMALL, ENTRY, LETTER_S = 32, 16, 115
local sub, find, byte = string.sub, string.find, string.byte

-- Returns the set without those who have lapsed, or nothing if value is no small set.
local function openSmall(value)
  local live, size = 2, #value
  if size % ENTRY ~= 1 or byte(value) ~= LETTER_S then return end
  while live < size do
    local lapse = unpacked('<d', value, live)
    if lapse > now and lapse < 2^53 then return live == 2 and value or 's' .. sub(value, live) end
    live = live + ENTRY
  end
  return 's'
end

-- Returns when m lapses, if it is a holder, and where its entry begins.
local function seek(set, m)
  local name = find(set, m, 10, true)
  if name then return unpacked('<d', set, name - 8), name - 8 end
end

local function lastLapse(set)
  local lapse = #set > 1 and unpacked('<d', set, #set + 1 - ENTRY) or 0
  return lapse < 2^53 and lapse + -lapse % 1 or 0
end

-- Takes out the entry that begins at from, if any, and puts in one for m if it has a lapse.
local function replace(set, from, m, lapse)
  if from then set = #set == 1 + ENTRY and 's' or sub(set, 1, from - 1) .. sub(set, from + ENTRY) end
  if not lapse then return set end
  local cut, entry = #set, pack('<d', lapse)
  while cut > 1 and unpacked('<d', set, cut + 1 - ENTRY) > lapse do cut = cut - ENTRY end
  return cut == #set and set .. entry .. m or sub(set, 1, cut) .. entry .. m .. sub(set, cut + 1)
end

local function decideSmall(raised, q, k, m, set)
  local kind, old, written = q.kind, set, 0
  local held, from = seek(set, m)
  if q.before then -- as undo in set.lua
    local before, _, _, wrote = unpacked('<dddd', q.before)
    if held == wrote then set = replace(set, from, m, before > 0 and math.ceil(before)) end
  end
  local fits = held ~= nil or kind ~= RENEW and kind ~= RELEASE and (#set - 1) / ENTRY < q.limit
  local applies, slot
  raised, applies, slot = settle(raised, q, fits)
  if applies then
    local lapse = kind ~= RELEASE and lapseOf(q, q.algorithm == WINDOWED_SET and lastLapse(set), held)
    if lapse ~= held then set = replace(set, from, m, lapse) end
    written = lapse or 0
  end
  local holders, last, first = (#set - 1) / ENTRY, lastLapse(set), 0
  if set ~= old then values[k], changes[k] = set, holders > 0 and keepSet(last) or 0 end
  if holders > 0 and holders >= q.limit then
    first = math.ceil(unpacked('<d', set, 2 + min(holders - q.limit, holders - 1) * ENTRY))
  end
  out[slot] = holders == 0 and NONE or pack('<dddd', last, holders, first, 0)
  if q.mode == TENTATIVE then out[slot + 1] = pack('<dddd', held or 0, 0, 0, written) end
  return raised
end
