-- The board of guard.Notice. A notice is its time, its expiry, five more numbers and a name.
-- KEYS[1] is a hash of them by name. KEYS[2] has the names in the order of posting, and KEYS[3] by expiry.
-- Posts ARGV[2], and keeps the latest ARGV[5]. Returns the time, a
-- cursor, and up to ARGV[4] of those posted after the cursor ARGV[3].
local SIZE, NAME = 72, 16
local call, notices, order, expiries = redis.call, KEYS[1], KEYS[2], KEYS[3]
local now, posted, cursor = tonumber(ARGV[1]), ARGV[2], ARGV[3]
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
if call('EXISTS', notices, order, expiries) % 3 > 0 then call('DEL', notices, order, expiries) end -- one was evicted

local function highest(key) return tonumber(call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]) or 0 end

if posted ~= '' then
  -- Places follow the clock, so that a cursor outlasts a loss of data.
  local place = math.max(highest(order), now)
  for i = 1, #posted, SIZE do
    local notice = posted:sub(i, i + SIZE - 1)
    local name, at, expiry = notice:sub(-NAME), struct.unpack('<dd', notice)
    local old = call('HGET', notices, name)
    if not old or #old ~= SIZE or struct.unpack('<d', old) <= at then
      place = place + 1
      call('HSET', notices, name, notice)
      call('ZADD', order, place, name)
      call('ZADD', expiries, 'GT', expiry, name) -- nodes may still hold the old one
    end
  end
  local keep = math.ceil(highest(expiries) / 1e6) + 1
  for _, key in ipairs(KEYS) do call('EXPIREAT', key, keep) end
end

local function drop(names)
  if not names[1] then return end
  call('HDEL', notices, unpack(names))
  call('ZREM', order, unpack(names))
  call('ZREM', expiries, unpack(names))
end

drop(call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', '0', 2 * ARGV[4]))
-- The oldest go, however long they last, so that every node has the time to read each notice.
if posted ~= '' then drop(call('ZRANGE', order, '0', -1 - ARGV[5])) end

local names, found = call('ZRANGEBYSCORE', order, '(' .. cursor, '+inf', 'LIMIT', '0', ARGV[4]), {}
if names[1] then
  cursor = call('ZMSCORE', order, names[#names])[1]
  for _, notice in ipairs(call('HMGET', notices, unpack(names))) do
    if notice and #notice == SIZE then found[#found + 1] = notice end
  end
end
return struct.pack('<dd', now, cursor) .. table.concat(found)
