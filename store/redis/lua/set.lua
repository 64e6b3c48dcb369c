-- The twin of the memory store's set. One that outgrows small.lua is one sorted set, since
-- a slot that is migrating serves only one key. Its scores lie in bands, in this order:
--
--   'w' .. member   LINE + a waiter's arrival
--   'l' .. member   LAPSES + when the waiter gives up
--   'h' .. member   when a holder lapses, less a half if a tentative call added it
--   'g' .. member   WEIGHTS + what the holder was granted
--   's'             WEIGHTS, + 1 + the sum if there are grants; keeps the key in being

local LINE, LAPSES, WEIGHTS = -2^53, -2^52, 2^52
local MAX_MEMBERS = 1e5
local ceil, text = math.ceil, newTexts()

-- Drops what has lapsed in a band, each with its twin, and returns the twins' scores above WEIGHTS.
local function dropLapsed(key, band, twin)
  local weight = 0
  repeat
    local names, twins = call('ZRANGEBYSCORE', key, text[band], text[band + now], 'LIMIT', '0', '1000'), {}
    if #names == 0 then break end
    if not twin then return call('ZREMRANGEBYSCORE', key, text[band], text[band + now]) end
    for i = 1, #names do twins[i] = twin .. names[i]:sub(2) end
    for _, score in ipairs(call('ZMSCORE', key, unpack(twins))) do weight = weight + max((score or 0) - WEIGHTS, 0) end
    call('ZREM', key, unpack(names))
    call('ZREM', key, unpack(twins))
  until #names < 1000
  return weight
end

local function lapseAt(s, rank)
  rank = text[rank + 2 * s.waiters]
  return ceil(call('ZRANGE', s.key, rank, rank, 'WITHSCORES')[2])
end

local function last(s)
  s.last = s.last or s.holders > 0 and lapseAt(s, s.holders - 1) or 0
  return s.last
end

local function add(s, ...)
  call('ZADD', s.key, text[WEIGHTS + (s.sum and s.sum + 1 or 0)], 's', ...)
  s.changed = true
end

-- small is what the set has held so far as a string, which is gone.
local function open(key, m, small)
  local s = {key = key, member = m, holders = 0, waiters = 0, weight = 0, ahead = 0, changed = false, last = false, held = false}
  if small == 's' then return s end
  if small then
    local holders = {}
    for at = 2, #small, ENTRY do
      local lapse, name = unpacked('<dc8', small, at)
      holders[#holders + 1], holders[#holders + 2] = lapse, 'h' .. name
    end
    add(s, unpack(holders))
  end
  local found = redis.pcall('ZMSCORE', key, 's', 'h' .. m, 'g' .. m, 'w' .. m, 'l' .. m)
  if found.err then call('DEL', key) end
  if not found[1] then return s end
  local sum, dropped = found[1] - WEIGHTS - 1, 0
  if call('ZCOUNT', key, '-inf', text[now]) > 0 then -- somebody waits or has lapsed
    dropLapsed(key, LAPSES, 'w')
    s.waiters = call('ZCOUNT', key, '-inf', text[LAPSES - 1])
    dropped = dropLapsed(key, 0, sum >= 0 and 'g')
  end
  if sum >= 0 then
    s.sum = sum - dropped
    if dropped > 0 then call('ZADD', key, WEIGHTS + 1 + s.sum, 's') end
  end
  s.holders = call('ZCOUNT', key, '0', text[WEIGHTS - 1])
  if found[2] and found[2] + 0 > now then s.held, s.weight = found[2] + 0, (found[3] or WEIGHTS) - WEIGHTS end
  if found[4] and found[5] and found[5] - LAPSES > now then s.placed, s.place, s.lapse = true, found[4] - LINE, found[5] - LAPSES end
  return s
end

local function wait(s, m, arrival, lapse)
  add(s, LINE + arrival, 'w' .. m, LAPSES + lapse, 'l' .. m)
  s.waiters, s.placed = s.waiters + (s.placed and 0 or 1), true
end

local function leave(s, m)
  if not s.placed then return end
  call('ZREM', s.key, 'w' .. m, 'l' .. m)
  s.waiters, s.placed = s.waiters - 1, false
end

local function release(s, m)
  if not s.held then return end
  call('ZREM', s.key, 'h' .. m, 'g' .. m)
  s.holders, s.last = s.holders - 1, nil
  if s.sum then
    s.sum = s.sum - s.weight
    add(s)
  end
end

-- Takes back a tentative Acquire or Queue, unless another call has written the member since.
local function undo(q, s)
  local held, place, lapse, written = unpacked('<dddd', q.before)
  if s.held ~= written then return end
  if held > 0 then return add(s, ceil(held), 'h' .. s.member) end
  release(s, s.member)
  if lapse > 0 and s.waiters < MAX_MEMBERS then wait(s, s.member, place, lapse) end
end

local function judge(q, s)
  local kind, m = q.kind, s.member
  if q.before then undo(q, s) end
  s.ahead = s.waiters - (s.placed and 1 or 0)
  if kind == QUEUE then
    s.place = q.arrival > 0 and q.arrival or s.place or q.before and select(2, unpacked('<dd', q.before)) or now
    s.lapse = now + PATIENCE
    if s.ahead > 0 then -- only the line itself can break a tie
      local stays = s.placed
      wait(s, m, s.place, s.lapse)
      s.ahead = call('ZRANK', s.key, 'w' .. m)
      if not stays then leave(s, m) end
    end
  end
  if kind == RENEW or kind == RELEASE then return s.held end
  return kind == GRANT or s.held or (s.sum or s.holders) + s.ahead < q.limit and s.holders < MAX_MEMBERS
end

local function hold(q, s)
  local m, windowed = s.member, q.algorithm == WINDOWED_SET
  local lapse = lapseOf(q, windowed and last(s), s.held)
  s.last = (s.holders == 0 or windowed) and ceil(lapse)
  s.holders, s.written = s.holders + (s.held and 0 or 1), lapse
  if q.kind ~= GRANT then return add(s, text[lapse], 'h' .. m) end
  local others = (s.sum or 0) - s.weight
  s.granted = min(q.cost, max(q.limit - others, 0))
  s.sum = others + s.granted
  add(s, text[lapse], 'h' .. m, WEIGHTS + s.granted, 'g' .. m)
end

-- The reply has the numbers of store.SetState and the grant, and what an undo needs.
return function(raised, q, key, m, small)
  local kind, s = q.kind, open(key, m, small)
  local applies, slot
  raised, applies, slot = settle(raised, q, judge(q, s))
  if applies then
    if kind == RELEASE then
      release(s, m)
    elseif s.held or s.holders < MAX_MEMBERS then
      hold(q, s)
    end
    leave(s, m)
  elseif kind == QUEUE and not q.before and not s.held and (s.placed or s.waiters < MAX_MEMBERS) then
    wait(s, m, s.place, s.lapse)
  end
  if s.changed then call('EXPIREAT', key, text[keepSet(last(s))]) end
  local used, first = (s.sum or s.holders) + s.ahead, 0
  if s.holders > 0 and (s.sum or used >= q.limit) then
    first = lapseAt(s, s.sum and 0 or min(used - q.limit, s.holders - 1))
  end
  out[slot] = pack('<dddd', last(s), used, first, s.granted or 0)
  if q.mode == TENTATIVE then out[slot + 1] = pack('<dddd', s.held or 0, s.place or 0, s.lapse or 0, s.written or 0) end
  return raised
end
