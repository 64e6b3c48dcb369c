-- The twin of quota.Log, as a list of hits (time, running total), oldest first.
-- Element 0 is no hit: its total is Log.Lapsed.

local function loadLogs()
  local HIT, MAX_HITS = '<dd', 10000
  local logs = {}

  local function decode(log, packed)
    if packed and #packed == 16 then
      local time, total = unpacked(HIT, packed)
      if time >= 0 and time < 2^53 and total >= 0 and total < 2^53 then return time, total end
    end
    log.malformed = true
    return 0, 0
  end

  local function hit(log, i)
    local times = log.times
    if not times[i] then
      times[i], log.totals[i] = decode(log, call('LINDEX', log.key, i == log.n and '-1' or i == 0 and '0' or i == 1 and '1' or i))
    end
    return times[i], log.totals[i]
  end

  -- The first hit from low on whose time (field 1) or total (2) exceeds bound,
  -- or n + 1. It gallops, as the answer is nearly always close to low.
  local function search(log, low, field, bound)
    local high, step = log.n + 1, 0
    while low < high do
      local i = min(low + step, (low + high - (low + high) % 2) / 2)
      if select(field, hit(log, i)) > bound then high = i else low, step = i + 1, step * 2 + 1 end
    end
    return low
  end

  -- n is the number of hits, and -1 if there is no list.
  local function forget(log, n)
    log.n, log.times, log.totals, log.malformed = n, {}, {}, false
    return log
  end

  function logs.open(key)
    local length = redis.pcall('LLEN', key)
    local foreign = type(length) ~= 'number' -- such as a set that is to be reset
    return forget({key = key, foreign = foreign}, foreign and -1 or length - 1)
  end

  local function dropForeign(log)
    if log.foreign then call('DEL', log.key) end
    log.foreign = false
  end

  function logs.view(q, log)
    if log.n < 1 then return 0, 0, 0 end
    local t, used, part = 0, 0, 0
    local live = search(log, 1, 1, q.at - q.period)
    if live <= log.n then
      local newest, total = hit(log, log.n)
      local room = q.limit - q.need
      t, used = newest, total - select(2, hit(log, live - 1))
      if room >= 0 and used > room then part = hit(log, search(log, live, 2, total - room - 1)) end
    end
    if log.malformed or used < 0 then
      call('DEL', log.key)
      forget(log, -1)
      return 0, 0, 0
    end
    return t, used, part
  end

  function logs.record(q, log)
    local key = log.key
    if log.n < 0 then
      dropForeign(log)
      call('RPUSH', key, pack(HIT, 0, 0))
      log.n, log.times[0], log.totals[0] = 0, 0, 0
    end
    local drop = search(log, 1, 1, now - q.period) - 1
    local n, newest, total = log.n - drop, hit(log, log.n)
    total = total + min(q.cost, MAX_HITS + 1)
    if n > 0 and newest >= q.at then
      call('LSET', key, '-1', pack(HIT, newest, total))
    else
      if n > MAX_HITS then
        call('LSET', key, drop + 1, pack(HIT, hit(log, drop)))
        drop = drop + 1
      end
      call('RPUSH', key, pack(HIT, q.at, total))
      local keep = keepUntil(q, q.at, 1)
      if n == 0 or keep > keepUntil(q, newest, 1) then call('EXPIREAT', key, keep) end
      log.n, newest = log.n + 1, q.at
    end
    if drop > 0 then
      call('LTRIM', key, drop, '-1')
      forget(log, log.n - drop)
    end
    log.times[log.n], log.totals[log.n] = newest, total
  end

  -- A refund rewrites the hits that came after its own.
  function logs.refund(q, log, receipt)
    local i = receipt == 0 and log.n or search(log, 1, 1, receipt) - 1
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
  function logs.reset(log)
    if log.n < 1 then return dropForeign(log) end
    call('LTRIM', log.key, '-1', '-1')
    forget(log, 0)
  end

  return logs
end
