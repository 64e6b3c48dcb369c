-- Returns the fleet's secret, which becomes ARGV[1] if there is none, and keeps it for ARGV[2] seconds.
local secret = redis.pcall('GET', KEYS[1])
if type(secret) ~= 'string' or #secret ~= #ARGV[1] then secret = ARGV[1] end
redis.call('SET', KEYS[1], secret, 'EX', ARGV[2])
return secret
