-- Carries out a batch of decisions, each as store.Store.Do describes. wire.go
-- lays out the arguments and the reply.

local CHARGE, FORCE, PEEK, REFUND, RESET, UNDO = 0, 1, 2, 3, 4, 31
local PROBE, RELEASE, ISSUE, REDEEM = 6, 9, 11, 12
local TENTATIVE, HELD, UNDOING = 1, 2, 3
local MARKER = 6 -- in place of an algorithm; those between LOG and it are sets
local REFUSED, FITS, FORCED, APPLIED, ASTRAY = '\0', '\1', '\2', '\3', '\4'
-- A stored value is a state and the second until which it is kept.
local VALUE, NONE = '<dddd', '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'

local keys, shapes = KEYS, {}
for i = 3, #ARGV do
  local text = ARGV[i]
  local last, kind, mode, algorithm, align, veto, unless, period, limit, capacity, cost, at, rest = unpacked('<BBBBBi4i4ddddd', text)
  local q = {
    last = last == 1, kind = kind, mode = mode, algorithm = algorithm, align = align, veto = veto, unless = unless,
    period = period, limit = limit, capacity = capacity, cost = cost, need = max(cost, 1),
    at = kind ~= REFUND and at > now and at or now, receipt = at,
  }
  if align > CLOCK then
    local from, first, second
    from, first, second, rest = unpacked('<ddd', text, rest)
    q.calendarEnd = q.at < first and first or second
    if q.at < from or q.at >= second then q.kind = nil end
  end
  if algorithm > LOG then
    q.tentative = mode == TENTATIVE
    if algorithm < MARKER then q.arrival, rest = unpacked('<d', text, rest) end
  end
  if kind == UNDO or mode == UNDOING then q.written, q.before = unpacked('<c32c32', text, rest) end
  if last == 1 and mode == 0 and algorithm < LOG then
    q.plain = algorithm == FIXED and q.kind and kind <= FORCE and cost > 0 and at <= now
    if #keys > 2 then q.steps = {} end
  end
  shapes[i - 2] = q
end

-- values[k] is what keys[k] holds by now. changes[k] is true if it is to be
-- written, or the second until which it is then kept (0: not at all) if that changes too.
local values, changes = call('MGET', unpack(keys)), {}
local ops, position = ARGV[2], 1
local out, count = {pack('<d', now)}, 1
local logs, sets, decide

-- A malformed value counts as none, and is overwritten.
local function read(value)
  if value and #value == 32 then
    local t, used, part, kept = unpacked(VALUE, value)
    if t >= 0 and t < 2^53 and used >= 0 and used <= MAX_USED and part >= 0 and part <= MAX_USED and kept >= 0 and kept < 1e10 then
      return t, used, part, kept
    end
  end
  return 0, 0, 0, 0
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

local function applyToLog(q, log)
  if q.kind == RESET then
    logs.reset(log)
  elseif q.kind == REFUND then
    logs.refund(q, log, q.receipt)
  elseif q.cost > 0 then
    logs.record(q, log)
  end
  return logs.view(q, log)
end

-- Is to a set or a marker what decide is to a counter. A marker's value holds when it lapses.
local function decideMember(raised, q, k, slot)
  local kind, fits, set = q.kind, false, nil
  if q.algorithm < MARKER then position = position + 8 end -- past the member
  if q.tentative then count = count + 1 end
  local value, before = NONE, NONE
  if q.algorithm == MARKER then
    before = values[k] or NONE
    if before == q.written then values[k], changes[k] = q.before, select(4, read(q.before)) end
    if #before ~= 32 then before = NONE end
    fits = kind == ISSUE or now < unpacked('<d', before)
  elseif kind then
    if changes[k] == 0 then call('DEL', keys[k]) end -- a reset earlier in the batch
    if type(values[k]) == 'table' then values[k] = call('MGET', keys[k])[1] end -- or one that took it for a log
    sets, changes[k] = sets or loadSets(), nil
    fits, set = sets.judge(q, keys[k], ops:sub(position - 8, position - 1), values[k])
  end
  if not fits then raised = bit.bor(raised, q.veto) end

  if not q.last then raised = decide(raised) end

  local applies = (fits or kind == RELEASE) and kind ~= PROBE and q.mode < HELD and (raised == 0 or bit.band(raised, q.unless) == 0)
  if set then
    value, before = sets.finish(q, set, applies)
    if set.changed then values[k] = set.small end
  elseif applies and kind == REDEEM then
    values[k], changes[k] = false, 0
  elseif applies then
    if not q.value then
      q.keep = math.ceil((now + q.period) / 1e6) + 1
      q.value = pack(VALUE, now + q.period, 0, 0, q.keep)
    end
    value, values[k], changes[k] = q.value, q.value, q.keep
  end
  out[slot] = applies and (fits and APPLIED or FORCED) or fits and FITS or kind and REFUSED or ASTRAY
  out[slot + 1] = value
  if q.tentative then out[slot + 2] = before end
  return raised
end

-- Judges an operation, by default the next, then the rest of its decision, and then applies it.
function decide(raised, k, q)
  if not k then
    k, q, position = unpacked('<HHxx', ops, position)
    q = shapes[q]
  end
  local slot = count + 1
  count = count + 2
  if q.plain and raised == 0 then -- most spend from a fixed window that is open and has room
    local t, used, part, kept = read(values[k])
    used = used + q.cost
    if now < t and part <= now and used <= q.capacity then
      local value = pack(VALUE, t, used, part, kept)
      values[k], changes[k], out[slot], out[slot + 1] = value, changes[k] or true, APPLIED, value
      return 0
    end
  end

  local kind, algorithm, at = q.kind, q.algorithm, q.at
  local t, used, part, kept, log, turned

  if algorithm >= LOG then
    if algorithm > LOG then return decideMember(raised, q, k, slot) end
    logs, log = logs or loadLogs(), values[k]
    if type(log) ~= 'table' then
      log = logs.open(keys[k])
      values[k] = log
    end
    if kind == UNDO then logs.refund(q, log, (read(q.written))) end
    kept, t, used, part = 0, logs.view(q, log)
  else
    if kind == UNDO then undo(q, k) end
    t, used, part, kept = read(values[k])
    if at >= t then turned, t, used, part = true, turn(q, t, used, part, at) end
  end

  local left = q.capacity - used
  if algorithm == FIXED then
    if at > now and at > part then part = at end
    if at < part then left = 0 end
  elseif algorithm == SLIDING and part > 0 then
    left = left - mulDiv(part, min(t - at, q.period), 0, q.period)
  end
  local fits = kind and (q.need <= left or kind > PEEK)
  if not fits then raised = bit.bor(raised, q.veto) end
  local tentative = q.mode == TENTATIVE
  if tentative then
    count = count + 1
    out[count] = kept > 0 and values[k] or NONE
  end

  if not q.last then raised = decide(raised) end

  local applies = (kind == CHARGE and fits or kind == FORCE or kind == REFUND or kind == RESET)
    and q.mode ~= HELD and (raised == 0 or bit.band(raised, q.unless) == 0)
  local changed = false
  if not applies then
  elseif log then
    t, used, part = applyToLog(q, log)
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
  out[slot] = applies and (fits and APPLIED or FORCED) or fits and FITS or kind and REFUSED or ASTRAY
  out[slot + 1] = value
  return raised
end

-- What a lone operation does to a counter depends only on its shape and the value
-- that it finds. New keys all have none, and a clock's windows mostly share a few.
local size = #ops
while position < size do
  local first, q, last
  first, q, last, position = unpacked('<HHH', ops, position)
  q = shapes[q]
  local steps, alike = q.steps, q.align == CLOCK
  for k = first, last do
    local found = values[k]
    if not steps or changes[k] or found and not alike then
      decide(0, k, q)
    else
      local step = steps[found]
      if step then
        count = count + 1
        out[count], values[k], changes[k] = step[1], step[2], step[3]
      else
        decide(0, k, q)
        steps[found] = {out[count - 1] .. out[count], values[k], changes[k]}
      end
    end
  end
end

-- Valkey 9.1 and Redis 8.4 can write all the keys that share a change with one command.
local gone, groups = {}, #keys > 2 and #keys < 2000
  and ((redis.VALKEY_VERSION_NUM or 0) >= 0x090100 or (redis.REDIS_VERSION_NUM or 0) >= 0x080400)
  and redis.acl_check_cmd('MSETEX', '1', keys[1], '', 'KEEPTTL') and {}
-- Redis formats a number slowly, and a batch's keys mostly share a few.
local milliseconds = {}
for k = 1, #keys do
  local change = changes[k]
  if not change then
  elseif change == 0 then
    gone[#gone + 1] = keys[k]
  elseif groups then
    local group = groups[change] or {}
    local n = #group
    groups[change], group[n + 1], group[n + 2] = group, keys[k], values[k]
  elseif change == true then
    call('SETRANGE', keys[k], '0', values[k])
  else
    milliseconds[change] = milliseconds[change] or string.format('%d000', change)
    call('SET', keys[k], values[k], 'PXAT', milliseconds[change])
  end
end
if groups then
  for change, group in pairs(groups) do
    local n = #group
    if change == true then group[n + 1] = 'KEEPTTL' else group[n + 1], group[n + 2] = 'EXAT', string.format('%d', change) end
    call('MSETEX', n / 2, unpack(group))
  end
end
if gone[1] then call('DEL', unpack(gone)) end
return table.concat(out)
