-- Counts node ARGV[1] as live for ARGV[2] milliseconds. Returns the number of live nodes, and the time.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local ms = math.floor(now / 1000)
if type(redis.pcall('ZCARD', KEYS[1])) ~= 'number' then redis.call('DEL', KEYS[1]) end
redis.call('ZADD', KEYS[1], ms + ARGV[2], ARGV[1])
redis.call('EXPIREAT', KEYS[1], time[1] + 10)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ms)
return {redis.call('ZCARD', KEYS[1]), now}
