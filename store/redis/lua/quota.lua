-- The twin of package quota, for the steps that change a state. A state is
-- three numbers, t, used and part: see quota.State. A q is a shape (wire.go).

local MAX_USED, MAX_WAIT = 4e15, 15768e11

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

-- The quotient and remainder of (a*b + c) / d, for numbers below 2^52. Only a
-- quotient above 2^53, which exceeds every tally, is rounded.
local function mulDiv(a, b, c, d)
  local n = a * b + c
  if n < 2^52 then
    local rem = n % d
    return (n - rem) / d, rem
  end
  local rem, aRem = c % d, a % d
  local quo, aQuo = (c - rem) / d, (a - aRem) / d
  while b >= 1 do
    if b % 2 >= 1 then
      quo, rem = quo + aQuo, rem + aRem
      if rem >= d then quo, rem = quo + 1, rem - d end
    end
    b, aQuo, aRem = b / 2, aQuo * 2, aRem * 2
    if aRem >= d then aQuo, aRem = aQuo + 1, aRem - d end
  end
  return quo, rem
end

-- Quota.Advance, for an at that is not before t. For a window it is q.at.
local function turn(q, t, used, part, at)
  local algorithm, period = q.algorithm, q.period
  if algorithm == BUCKET then
    if used > 0 then
      local drained, rest = mulDiv(q.limit, at - t, part, period)
      if drained < used then return at, used - drained, rest end
    end
    return at, 0, 0
  elseif algorithm == SLIDING and used > 0 and at < t + period then
    return t + period, 0, used
  end
  return q.windowEnd, 0, 0
end

-- Takes one level of a bucket from another.
local function lower(q, t, used, part, back, backPart)
  used, part = used - back, part - backPart
  if part < 0 then used, part = used + 1, part + q.period end
  if used <= 0 then return t, 0, 0 end
  return t, used, part
end

local function refundBucket(q, t, used, part, receipt)
  local _, back, backPart = nil, q.cost, 0
  if receipt < 0 or receipt > t then
    local due, owed = max(receipt, -receipt), used
    if due >= t then
      _, owed = turn(q, t, used, part, due)
    else
      _, back, backPart = turn(q, due, back, 0, t)
    end
    if owed > q.capacity then return t, used, part end
  elseif receipt ~= 0 and select(2, turn(q, receipt, q.capacity, 0, t)) == 0 then
    return t, used, part
  end
  return lower(q, t, used, part, back, backPart)
end

local function refund(q, t, used, part, receipt)
  if q.algorithm == BUCKET then return refundBucket(q, t, used, part, receipt) end
  local held, sliding = used + part, q.algorithm == SLIDING
  if receipt == 0 or receipt == t then
    used = max(used - q.cost, 0)
  elseif sliding and receipt == t - q.period then
    part = max(part - q.cost, 0)
  end
  if sliding and now < t - q.period then part = max(part, min(held, q.limit) - used) end
  return t, used, part
end

-- The Unix second until which a key is kept: one to two past Quota.Expires,
-- which therefore need not be exact. Whole seconds let most writes leave the TTL alone.
local function keepUntil(q, t, used, part)
  if q.algorithm == BUCKET and q.limit > 0 then
    local wait = (used * q.period - part) / q.limit
    t = t + (wait < MAX_WAIT and wait or MAX_WAIT)
  elseif q.algorithm ~= FIXED and used > 0 then
    t = t + q.period
  end
  t = t / 1e6
  return t - t % 1 + 2
end
