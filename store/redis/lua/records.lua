-- Puts, deletes or checks the records of a table. KEYS[1] is a hash of 'version',
-- 'text' (the bytes of names and values) and 'r' .. name, which is the record's
-- expiry and value. KEYS[2] has the records' fields by expiry.
-- Returns the version, or 'full' for a put that does not fit, or 'again' for a
-- check that has left some expired records.
local call, values, expiries = redis.call, KEYS[1], KEYS[2]
local verb, now, version, field = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
if call('EXISTS', values, expiries) == 1 then call('DEL', values, expiries) end -- the other was evicted

local text, changed, full = tonumber(call('HGET', values, 'text')) or 0, false, false

local function textOf(name)
  local size = call('HSTRLEN', values, name)
  return size > 0 and size - 8 + #name - 1
end

local function remove(names)
  for _, name in ipairs(names) do text = text - (textOf(name) or 0) end
  call('HDEL', values, unpack(names))
  call('ZREM', expiries, unpack(names))
  changed = true
end

local most = verb == 'check' and 500 or 32
local expired = call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', '0', most)
if #expired > 0 then remove(expired) end

if verb == 'delete' and textOf(field) then
  remove({field})
elseif verb == 'put' then
  local value, expiry, old = ARGV[5], now + ARGV[6], textOf(field)
  local sum = text - (old or 0) + #field - 1 + #value
  full = sum > tonumber(ARGV[8]) or not old and call('ZCARD', expiries) >= tonumber(ARGV[7])
  if not full then
    call('HSET', values, field, struct.pack('<d', expiry) .. value)
    call('ZADD', expiries, expiry, field)
    text, changed = sum, true
  end
end

if changed then
  local last = call('ZRANGE', expiries, '-1', '-1', 'WITHSCORES')[2]
  if last then
    local keep = math.ceil(last / 1e6) + 1
    call('HSET', values, 'version', version, 'text', text)
    call('EXPIREAT', values, keep)
    call('EXPIREAT', expiries, keep)
  else
    call('DEL', values)
  end
end
if full then return 'full' end
if verb == 'check' and #expired == most then return 'again' end
return call('HGET', values, 'version') or ''
