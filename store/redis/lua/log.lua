-- The twin of quota.Log, as a list of hits (time, running total), oldest first.
-- Element 0 is no hit: its total is Log.Lapsed.

local HIT, MAX_HITS = '<dd', 10000
-- So many elements come with the first call: all of a short log, and what most hits need of a long one.
local HEAD, LAST_OF_HEAD = 4, '3'
local text = newTexts()

local function decode(log, packed)
  if packed and #packed == 16 then
    local time, total = unpacked(HIT, packed)
    if time >= 0 and time < 2^53 and total >= 0 and total < 2^53 then return time, total end
  end
  log.malformed = true
  return 0, 0
end

local function hit(log, i)
  local packed = log.elements[i + 1]
  if not packed then
    packed = call('LINDEX', log.key, i == log.n and '-1' or text[i])
    log.elements[i + 1] = packed
  end
  return decode(log, packed)
end

-- The first hit from low on whose time, or else total, exceeds bound, or n + 1.
-- It gallops, as the answer is nearly always close to low.
local function search(log, low, byTime, bound)
  local high, step = log.n + 1, 0
  while low < high do
    local i = (low + high - (low + high) % 2) / 2
    if low + step < i then i = low + step end
    local time, total = hit(log, i)
    if (byTime and time or total) > bound then high = i else low, step = i + 1, step * 2 + 1 end
  end
  return low
end

-- n is the number of hits, and -1 if there is no list.
local function forget(log, n) log.n, log.elements, log.malformed = n, {}, false end

local function open(key)
  local head = redis.pcall('LRANGE', key, '0', LAST_OF_HEAD)
  if head.err then return {key = key, n = -1, elements = {}, foreign = true} end -- such as a set that is to be reset
  return {key = key, n = (#head < HEAD and #head or call('LLEN', key)) - 1, elements = head}
end

local function dropForeign(log)
  if log.foreign then log.foreign = not call('DEL', log.key) end
end

-- Returns the state, the first hit that has not lapsed, and the last one's total if there is such a hit.
local function view(q, log)
  if log.n < 1 then return 0, 0, 0, 1 end
  local t, used, part, total = 0, 0, 0, nil
  local live = search(log, 1, true, q.at - q.period)
  if live <= log.n then
    local _, lapsed = hit(log, live - 1)
    local room = q.limit - (q.cost > 1 and q.cost or 1)
    t, total = hit(log, log.n)
    used = total - lapsed
    if room >= 0 and used > room then part = hit(log, search(log, live, false, total - room - 1)) end
  end
  if log.malformed or used < 0 then
    call('DEL', log.key)
    forget(log, -1)
    return 0, 0, 0, 1
  end
  return t, used, part, live, total
end

-- Takes what view has found, and returns the time of the hit.
local function record(q, log, newest, live, total)
  local key, cost = log.key, min(q.cost, MAX_HITS + 1)
  if log.n < 0 then
    dropForeign(log)
    log.n, log.elements = 1, {pack(HIT, 0, 0), pack(HIT, q.at, cost)}
    call('RPUSH', key, log.elements[1], log.elements[2])
    call('EXPIREAT', key, text[keepUntil(q, q.at, 1)])
    return q.at
  end
  if not total then newest, total = hit(log, log.n) end
  local drop = (q.at == now and live or search(log, 1, true, now - q.period)) - 1
  local n, merges = log.n - drop, log.n > drop and newest >= q.at
  local packed = pack(HIT, merges and newest or q.at, total + cost)
  if merges then
    call('LSET', key, '-1', packed)
  else
    if n > MAX_HITS then
      call('LSET', key, drop + 1, pack(HIT, hit(log, drop)))
      drop = drop + 1
    end
    call('RPUSH', key, packed)
    local keep = keepUntil(q, q.at, 1)
    if n == 0 or keep > keepUntil(q, newest, 1) then call('EXPIREAT', key, text[keep]) end
    log.n, newest = log.n + 1, q.at
  end
  if drop > 0 then
    call('LTRIM', key, text[drop], '-1')
    forget(log, log.n - drop)
  elseif merges then
    log.elements[log.n + 1] = packed
  end
  return newest
end

-- A refund rewrites the hits that came after its own.
local function takeBack(q, log, receipt)
  local i = receipt == 0 and log.n or search(log, 1, true, receipt) - 1
  if i < 1 or receipt ~= 0 and hit(log, i) ~= receipt then return end
  local own = select(2, hit(log, i)) - select(2, hit(log, i - 1))
  local cost, tail = min(q.cost, own), call('LRANGE', log.key, i, '-1')
  for j = 1, #tail do
    local time, total = decode(log, tail[j])
    tail[j] = pack(HIT, time, total - cost)
  end
  local first = cost == own and 2 or 1
  call('LTRIM', log.key, '0', i - 1)
  for j = first, #tail, 1000 do
    call('RPUSH', log.key, unpack(tail, j, min(j + 999, #tail)))
  end
  forget(log, log.n + 1 - first)
end

-- The key stays, as a slot that is migrating would not let a later hit make it again.
local function reset(log)
  if log.n < 1 then return dropForeign(log) end
  call('LTRIM', log.key, '-1', '-1')
  forget(log, 0)
end

-- Is to a log what decide is to a counter. The log takes the place of its key's value.
return function(raised, k, q)
  local kind, cost, log = q.kind, q.cost, values[k]
  if not log or not log.key then
    -- A set that is to be reset may have changed earlier in the batch.
    if changes[k] == 0 then call('DEL', keys[k]) elseif changes[k] then call('SET', keys[k], log, 'EXAT', changes[k]) end
    log = open(keys[k])
    values[k], changes[k] = log, false
  end
  if kind == UNDO then takeBack(q, log, (read(q.written))) end
  local t, used, part, live, total = view(q, log)
  local applies, slot
  raised, applies, slot = settle(raised, q, kind > PEEK or used < q.capacity and used + cost <= q.capacity)
  if not applies then
  elseif kind > PEEK then
    if kind == RESET then reset(log) else takeBack(q, log, q.receipt) end
    t, used, part = view(q, log)
  elseif cost > 0 then
    t, used = record(q, log, t, live, total), used + cost
    if used + cost > q.limit or q.at > now or log.malformed then t, used, part = view(q, log) end
  end
  out[slot] = pack(VALUE, t, used, part, 0)
  if q.mode == TENTATIVE then out[slot + 1] = NONE end
  return raised
end
