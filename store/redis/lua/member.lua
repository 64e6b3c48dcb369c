-- Returns the function that is to a set or a marker what decide is to a counter.

local PATIENCE = 3e6
local decideSorted

-- When a holder lapses that is added or renewed now: see set.lua for the half. last
-- is when the set's last one does, or 0, if they lapse with a window.
local function lapseOf(q, last, held)
  local lapse = not last and now + q.period or last > 0 and last or q.windowEnd
  return q.mode == TENTATIVE and not held and lapse - 0.5 or lapse
end

local function keepSet(last)
  last = (last > now + PATIENCE and last or now + PATIENCE) / 1e6
  return last - last % 1 + 2
end

--include small

local function loadSorted()
  --include set
end

-- A marker's value holds when it lapses.
local function decideMarker(raised, k, q)
  local value, before = NONE, values[k] or NONE
  if before == q.written then values[k], changes[k] = q.before, select(4, read(q.before)) end
  if #before ~= 32 then before = NONE end
  local applies, slot
  raised, applies, slot = settle(raised, q, q.kind == ISSUE or now < unpacked('<d', before))
  if applies and q.kind == REDEEM then
    values[k], changes[k] = false, 0
  elseif applies then
    if not q.value then
      q.keep = math.ceil((now + q.period) / 1e6) + 1
      q.value = pack(VALUE, now + q.period, 0, 0, q.keep)
    end
    value, values[k], changes[k] = q.value, q.value, q.keep
  end
  out[slot] = value
  if q.mode == TENTATIVE then out[slot + 1] = before end
  return raised
end

return function(raised, k, q)
  if q.algorithm == MARKER then return decideMarker(raised, k, q) end
  local kind, key, value, m = q.kind, keys[k], values[k], sub(ops, position, position + 7)
  position = position + 8
  if not kind then
    local _, slot
    raised, _, slot = settle(raised, q, false)
    for i = slot, slot + (q.mode == TENTATIVE and 1 or 0) do out[i] = NONE end
    return raised
  end
  if value and #value == 0 then value = call('MGET', key)[1] end -- an earlier reset took it for a log
  local new = not value and changes[k] ~= 0 and call('EXISTS', key) == 0
  local small = value and openSmall(value) or not value and (new or changes[k] == 0) and 's'
  if small then
    -- In a slot that is migrating a key that is not there cannot be reached, so the string has to stay.
    if kind ~= GRANT and (kind ~= QUEUE and #small < SMALL * ENTRY
      or not new and find(key, '{', 1, true) and type(redis.pcall('EXISTS', key .. '?')) ~= 'number') then
      return decideSmall(raised, q, k, m, small)
    end
    if not new then call('DEL', key) end
  end
  values[k], changes[k], decideSorted = false, false, decideSorted or loadSorted()
  return decideSorted(raised, q, key, m, kind == GRANT and small and 's' or small)
end
