-- Defines decide, which carries out any decision.

local min, max = math.min, math.max
local decideLog, decideMember

--include quota

-- Gives an operation's verdict to its decision, judges the rest of that, and says whether the
-- operation applies. It writes the verdict, and returns where in out the values go.
local function settle(raised, q, fits)
  local kind, slot = q.kind, count + 1
  count = count + (q.mode == TENTATIVE and 3 or 2)
  if not fits then raised = bit.bor(raised, q.veto) end
  if not q.last then
    local k, shape
    k, shape, position = unpacked('<HHxx', ops, position)
    raised = decide(raised, k, shapes[shape])
  end
  local applies = (fits or kind == FORCE or kind == RELEASE) and kind ~= PEEK and kind ~= PROBE and kind ~= UNDO
    and q.mode < HELD and (raised == 0 or bit.band(raised, q.unless) == 0)
  out[slot] = applies and (fits and APPLIED or FORCED) or fits and FITS or kind and REFUSED or ASTRAY
  return raised, applies, slot + 1
end

-- Takes back a tentative charge, without a trace if nobody has written since.
local function undo(q, k)
  if values[k] == q.written then
    values[k], changes[k] = q.before, select(4, read(q.before))
    return
  end
  local t, used, part, kept = read(values[k])
  if kept == 0 then return end
  local receipt, level, levelPart = read(q.written)
  if q.algorithm == BUCKET then
    -- What would have drained by now without the later charges is not there to return.
    level, levelPart = select(2, turn(q, receipt, level, levelPart, max(t, receipt)))
    if level > q.cost then level, levelPart = q.cost, 0 end
    t, used, part = lower(q, t, used, part, level, levelPart)
  else
    t, used, part = refund(q, t, used, part, receipt)
  end
  values[k], changes[k] = pack(VALUE, t, used, part, kept), changes[k] or true
end

-- Returns a table of numbers as text. Redis formats them slowly, and a batch's keys mostly share a few.
local function newTexts()
  return setmetatable({}, {__index = function(known, n)
    known[n] = string.format(n >= 0 and n < 2^31 and n % 1 == 0 and '%d' or '%.17g', n)
    return known[n]
  end})
end

local function loadLogs()
  --include log
end

local function loadMembers()
  --include member
end

-- Judges an operation, then the rest of its decision, and then applies it.
function decide(raised, k, q)
  local kind, algorithm, at = q.kind, q.algorithm, q.at
  if algorithm == LOG then
    decideLog = decideLog or loadLogs()
    return decideLog(raised, k, q)
  elseif algorithm > LOG then
    decideMember = decideMember or loadMembers()
    return decideMember(raised, k, q)
  end

  if kind == UNDO then undo(q, k) end
  local t, used, part, kept = read(values[k])
  local turned = at >= t
  if turned then t, used, part = turn(q, t, used, part, at) end
  local left = q.capacity - used
  if algorithm == FIXED then
    if at > now and at > part then part = at end
    if at < part then left = 0 end
  elseif algorithm == SLIDING and part > 0 then
    left = left - mulDiv(part, min(t - at, q.period), 0, q.period)
  end

  local applies, slot
  raised, applies, slot = settle(raised, q, kind and (kind > PEEK or left > 0 and q.cost <= left))
  if q.mode == TENTATIVE then out[slot + 1] = kept > 0 and values[k] or NONE end
  local changed = false
  if not applies then
  elseif kind <= FORCE then
    used, changed = used + q.cost, q.cost > 0
    if used > MAX_USED then used = MAX_USED end
  elseif kind == REFUND then
    local oldUsed, oldPart = used, part
    t, used, part = refund(q, t, used, part, q.receipt)
    changed = used ~= oldUsed or part ~= oldPart
  else
    values[k], changes[k] = false, 0
    t, used, part = turn(q, 0, 0, 0, at)
  end

  -- A fixed window's end, and so its key's, stays where it is.
  if changed and (algorithm ~= FIXED or turned) or algorithm == BUCKET and used > 0 and at == now then
    local keep = keepUntil(q, t, used, part)
    if keep > kept then
      kept, changes[k] = keep, keep
      if not changed then -- a lowered rate takes longer to repay the same debt
        local oldT, oldUsed, oldPart = read(values[k])
        values[k] = pack(VALUE, oldT, oldUsed, oldPart, keep)
      end
    end
  end
  local value = pack(VALUE, t, used, part, kept)
  if changed then values[k], changes[k] = value, changes[k] or true end
  out[slot] = value
  return raised
end
