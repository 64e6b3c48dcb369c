-- Carries out a batch of decisions, each as store.Store.Do describes. wire.go
-- lays out the arguments and the reply. In all these files a local in capitals
-- is a constant, and a file is included where it is named: see script.go.
--
-- A script makes its functions anew at each call, which costs more than a few
-- operations do. So the commonest step needs none, and the rest are made on demand.

local CHARGE, FORCE, PEEK, REFUND, RESET, UNDO = 0, 1, 2, 3, 4, 31
local PROBE, QUEUE, RENEW, RELEASE, GRANT, ISSUE, REDEEM = 6, 7, 8, 9, 10, 11, 12
local FINAL, TENTATIVE, HELD, UNDOING = 0, 1, 2, 3
local FIXED, BUCKET, SLIDING, LOG, WINDOWED_SET, MARKER = 0, 1, 2, 3, 4, 6 -- those between LOG and MARKER are sets
local FIRST_HIT, CLOCK = 0, 1
local REFUSED, FITS, FORCED, APPLIED, ASTRAY = '\0', '\1', '\2', '\3', '\4'
-- A stored value is a state and the second until which it is kept.
local VALUE, NONE = '<dddd', '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'

local pack, unpacked, call, keys = struct.pack, struct.unpack, redis.call, KEYS
local now, expiry = unpacked('<dd', ARGV[1])
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
-- A batch that waited out a freeze would be charged to a later window.
if now > expiry then return pack('<d', now) end

local shapes = {false}
for i = 3, #ARGV do
  local text = ARGV[i]
  local last, kind, mode, algorithm, align, veto, unless, period, limit, capacity, cost, at, rest = unpacked('<BBBBBi4i4ddddd', text)
  local judged = kind ~= REFUND and at > now and at or now
  local q = {
    last = last == 1, kind = kind, mode = mode, algorithm = algorithm, align = align, veto = veto, unless = unless,
    period = period, limit = limit, capacity = capacity, cost = cost, at = judged, receipt = at,
    windowEnd = align == CLOCK and judged - judged % period + period or judged + period,
  }
  if align > CLOCK then
    local from, first, second
    from, first, second, rest = unpacked('<ddd', text, rest)
    q.windowEnd = judged < first and first or second
    if judged < from or judged >= second then q.kind = nil end
  end
  if algorithm > LOG and algorithm < MARKER then q.arrival, rest = unpacked('<d', text, rest) end
  if kind == UNDO or mode == UNDOING then q.written, q.before = unpacked('<c32c32', text, rest) end
  if last == 1 and mode == FINAL and algorithm == FIXED and q.kind and kind <= FORCE and cost > 0 and at <= now then q.plain = true end
  shapes[i - 2] = q
end

-- values[k] is what keys[k] holds by now. changes[k] is true if it is to be
-- written, or the second until which it is then kept (0: not at all) if that changes too.
local values, changes = call('MGET', unpack(keys)), {false}
local ops, position, size = ARGV[2], 1, #ARGV[2]
local out, count = {pack('<d', now), false, false}, 1
if #keys > 4 and #keys < 2000 then -- tables of nils that need not grow
  out, changes = {out[1], unpack(changes, 2, 2 * #keys + 1)}, {unpack(changes, 1, #keys)}
end

local decide
while position < size do
  local first, q, last
  first, q, last, position = unpacked('<HHH', ops, position)
  q = shapes[q]
  -- What a lone operation does to a counter depends only on its shape and the value
  -- that it finds. New keys all have none, and a clock's windows mostly share a few.
  if last > first and not q.steps and q.mode == FINAL and q.algorithm < LOG then q.steps = {} end
  local steps, plain, alike = q.steps, q.plain, q.align == CLOCK
  for k = first, last do
    local found = values[k]
    local shared = steps and (alike or not found) and not changes[k]
    local step = shared and steps[found]
    if step then
      count = count + 1
      out[count], values[k], changes[k] = step[1], step[2], step[3]
    else
      local before = count
      if plain and (not found or #found == 32) then -- most spend from a fixed window that has room
        local t, used, part, kept, change = 0, 0, 0, 0, changes[k] or true
        if found then t, used, part, kept = unpacked(VALUE, found) end
        if now >= t then
          t, used, part = q.windowEnd, 0, 0
          kept = (t - t % 1e6) / 1e6 + 2
          change = kept
        end
        if used >= 0 and used + q.cost <= q.capacity and part == 0 and t < kept * 1e6 and kept < 1e10 then
          local value = pack(VALUE, t, used + q.cost, 0, kept)
          values[k], changes[k], out[count + 1], out[count + 2], count = value, change, APPLIED, value, count + 2
        end
      end
      if count == before then
        if not decide then
          --include decide
        end
        decide(0, k, q)
      end
      if shared then steps[found] = {out[count - 1] .. out[count], values[k], changes[k]} end
    end
  end
end

-- Valkey 9.1 and Redis 8.4 can write all the keys that share a change with one command.
local groups = #keys > 2 and #keys < 2000
  and ((redis.VALKEY_VERSION_NUM or 0) >= 0x090100 or (redis.REDIS_VERSION_NUM or 0) >= 0x080400)
  and redis.acl_check_cmd('MSETEX', '1', keys[1], '', 'KEEPTTL') and {}
local gone, second, milliseconds
for k = 1, #keys do
  local change = changes[k]
  if not change then
  elseif change == 0 then
    gone = gone or {}
    gone[#gone + 1] = keys[k]
  elseif groups then
    local group = groups[change] or {}
    local n = #group
    groups[change], group[n + 1], group[n + 2] = group, keys[k], values[k]
  elseif change == true then
    call('SETRANGE', keys[k], '0', values[k])
  else
    -- Redis formats a number slowly, and most keys share one with the key before.
    if change ~= second then second, milliseconds = change, string.format('%d000', change) end
    call('SET', keys[k], values[k], 'PXAT', milliseconds)
  end
end
if groups then
  for change, group in pairs(groups) do
    local n = #group
    if change == true then group[n + 1] = 'KEEPTTL' else group[n + 1], group[n + 2] = 'EXAT', string.format('%d', change) end
    call('MSETEX', n / 2, unpack(group))
  end
end
if gone then call('DEL', unpack(gone)) end
return table.concat(out, '', 1, count)
