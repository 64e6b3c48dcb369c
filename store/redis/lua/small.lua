-- Most sets have a few holders and nothing else. Such a set is a string, which
-- takes one call to change: 's', then each holder's lapse and name, by lapse.

local SMALL, ENTRY, LETTER_S = 32, 16, 115

local function loadSmall()
  local small = {}

  function small.lapse(s, rank) return (unpacked('<d', s.small, 2 + rank * ENTRY)) end

  -- Reports whether value is a small set, and if so fills in s.
  function small.open(s, value, m)
    local live, size = 2, #value
    if size % ENTRY ~= 1 or value:byte() ~= LETTER_S then return false end
    while live < size and unpacked('<d', value, live) <= now do live = live + ENTRY end
    if live > 2 then value = 's' .. value:sub(live) end
    s.small, s.holders = value, (size + 1 - live) / ENTRY
    if live > size then return true end
    local name = value:find(m, 10, true)
    s.held = name and unpacked('<d', value, name - 8)
    return small.lapse(s, s.holders - 1) < 2^53
  end

  function small.remove(s, m)
    local value = s.small
    local name = value:find(m, 10, true)
    if name then s.small, s.changed = value:sub(1, name - 9) .. value:sub(name + 8), true end
  end

  function small.put(s, m, lapse)
    if s.held then small.remove(s, m) end
    local value = s.small
    local cut = #value
    while cut > 1 and unpacked('<d', value, cut + 1 - ENTRY) > lapse do cut = cut - ENTRY end
    local entry = pack('<dc8', lapse, m)
    s.small, s.changed = cut == #value and value .. entry or value:sub(1, cut) .. entry .. value:sub(cut + 1), true
  end

  -- Deletes the string, and returns its holders as arguments of ZADD. It returns nothing
  -- in a slot that is migrating, where a key that is not there cannot be reached.
  function small.dissolve(s)
    if s.key:find('{', 1, true) and type(redis.pcall('EXISTS', s.key .. '?')) ~= 'number' then return end
    call('DEL', s.key)
    local holders = {}
    for at = 2, #s.small, ENTRY do
      local lapse, m = unpacked('<dc8', s.small, at)
      holders[#holders + 1], holders[#holders + 2] = lapse, 'h' .. m
    end
    return holders
  end

  return small
end
