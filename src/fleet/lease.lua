-- Leases one proxy its share of a rate, in constant time however many proxies there are.
--
-- Proxies that want little get what they want. The hungry split the rest evenly. No lease is larger
-- than what the others' leases leave, so together they never exceed the rate.
local leases, expiries = KEYS[1], KEYS[2]
local proxy, rate, want, held = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local LASTS, CALM = 10, 3

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local saved = redis.call('HGET', leases, 'totals')
local totals = saved and cjson.decode(saved) or {}

local function count(lease, sign)
  totals.proxies = (totals.proxies or 0) + sign
  totals.hungry = (totals.hungry or 0) + sign * lease.hungry
  totals.modest = (totals.modest or 0) + sign * lease.modest
  totals.leased = (totals.leased or 0) + sign * lease.share
end

local function remove(name)
  local lease = redis.call('HGET', leases, name)
  if lease then
    count(cjson.decode(lease), -1)
    redis.call('HDEL', leases, name)
  end
  redis.call('ZREM', expiries, name)
  return lease
end

count({ hungry = 0, modest = 0, share = 0 }, 0)
-- A share that is not on record means that Redis was away. Other proxies may be using shares that
-- are not on record either, so none grows until all have had time to return.
if not remove(proxy) and held > 0 then
  totals.calm_until = now + CALM
end
for _, name in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', 0, 20)) do
  remove(name)
end

local share = 0
-- A proxy that stops wants less than nothing.
if want >= 0 then
  local proxies = totals.proxies + 1
  local unwanted = math.max(rate - totals.modest, 0)
  local level = math.max(unwanted / (totals.hungry + 1), rate / proxies)
  -- Even an idle proxy keeps a little, to start on.
  want = math.max(want, rate / proxies / 100)
  local lease = { hungry = 0, modest = want, share = want }
  if want > level then
    lease = { hungry = 1, modest = 0, share = level }
  elseif totals.hungry == 0 then
    lease.share = want + math.max(unwanted - want, 0) / proxies
  end
  if now < (totals.calm_until or 0) then
    lease.share = math.min(lease.share, held)
  end
  lease.share = math.max(math.min(lease.share, rate - totals.leased), 0)
  share = lease.share
  count(lease, 1)
  redis.call('HSET', leases, proxy, cjson.encode(lease))
  redis.call('ZADD', expiries, now + LASTS, proxy)
end
redis.call('HSET', leases, 'totals', cjson.encode(totals))
redis.call('EXPIRE', leases, LASTS * 2)
redis.call('EXPIRE', expiries, LASTS * 2)
return tostring(share)
