-- One decision on one key, on the server's clock. `wire.rs` builds the arguments.
--
-- Numbers here are doubles, which can't hold nanoseconds since 1970. So an instant is a pair of
-- whole seconds and nanoseconds with a fraction, and only differences are single numbers.
local VERSION, SECOND, FOREVER = '1', 1e9, 1152921504606846976

local verb, kind = ARGV[1], ARGV[2]
local interval, window = tonumber(ARGV[3]), tonumber(ARGV[4])
local period, factor = tonumber(ARGV[5]), tonumber(ARGV[6])
local least, most, patience = tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])
local caller_pays = kind == 'bucket' or kind == 'stepped'
-- More than the doubles' rounding, so that no permit is missing at a round time.
local slack = math.min(0.25, interval / 16) + window * 1e-15

local function add(instant, span)
  local rest = math.fmod(span, SECOND)
  local nanos = instant[2] + rest
  local carry = math.floor(nanos / SECOND)
  return { instant[1] + math.floor((span - rest) / SECOND + 0.5) + carry, nanos - carry * SECOND }
end

local function between(from, to)
  return (to[1] - from[1]) * SECOND + (to[2] - from[2])
end

local time = redis.call('TIME')
local now = { tonumber(time[1]), math.floor(tonumber(time[2]) * 1000 + 0.5) }
local refilled = now
if kind == 'stepped' and math.fmod(period, SECOND) == 0 then
  refilled = { now[1] - math.fmod(now[1], period / SECOND), 0 }
elseif kind == 'stepped' then
  -- Seconds times 10^9 are exact, as 2^9 goes into the exponent.
  refilled = add(now, -math.fmod(math.fmod(now[1] * SECOND, period) + now[2], period))
end
local phase = between(refilled, now)
local fullest = add(refilled, -window)

local ticket, coolness = fullest, 1
local stored = redis.call('GET', KEYS[1])
if stored then
  local version, seconds, nanos, cool = string.match(stored, '^(%d+) (%-?%d+) (%d+%.%d+) (%d%.%d+)$')
  if version ~= VERSION then
    return redis.error_reply('WRONGFORMAT the value is not a nextfree state of version ' .. VERSION)
  end
  ticket, coolness = { tonumber(seconds), tonumber(nanos) }, tonumber(cool)
  local forgotten = between(ticket, fullest)
  if forgotten > 0 then
    ticket, coolness = fullest, math.min(1, coolness + forgotten / period)
  end
end

local function available()
  return math.floor((between(ticket, refilled) + slack) / interval) + (caller_pays and 0 or 1)
end

local function wait_for(permits)
  local debt = between(refilled, ticket) + (caller_pays and permits * interval or 0)
  if debt <= slack then
    return 0
  elseif kind == 'stepped' then
    return math.min(FOREVER, math.ceil((debt - slack) / period) * period - phase)
  end
  return math.min(FOREVER, math.ceil(debt - slack))
end

-- Moves down the warm-up curve of `warmup.rs`, and returns the surcharge.
local function warm_up(cost)
  if kind ~= 'warming_up' or period == 0 then
    return 0
  end
  local sloped = 2 / (1 + factor)
  local function unpaid()
    local height = math.max(0, 1 - (1 - coolness) * (0.5 + sloped) / sloped)
    return period * (1 - sloped) * height * height
  end
  local before = unpaid()
  coolness = math.max(0, coolness - cost / (period * (0.5 + sloped)))
  return before - unpaid()
end

local function until_full()
  local missing = between(fullest, ticket)
  if kind == 'stepped' then
    return math.max(0, math.ceil((missing - slack) / period) * period - phase)
  end
  return math.max(0, missing - slack) + (kind == 'warming_up' and period or 0)
end

local function save()
  local state = string.format('%s %.0f %.9f %.17f', VERSION, ticket[1], ticket[2], coolness)
  -- Never shortened: a replica with other settings may need the state for longer.
  local expiry = math.max(until_full() / 1e6 + 1000, redis.call('PTTL', KEYS[1]))
  redis.call('SET', KEYS[1], state, 'PX', string.format('%.0f', expiry))
end

local taken, wait = 0, 0
if verb == 'refund' then
  if between(fullest, ticket) > 0 then
    ticket = add(ticket, -math.min(least * interval, between(fullest, ticket)))
    save()
  end
else
  local permits = math.max(least, math.min(most, available()))
  wait = wait_for(permits)
  if verb == 'take' and wait <= patience then
    local cost = math.min(permits * interval, FOREVER)
    ticket = add(ticket, math.min(cost + warm_up(cost), FOREVER - between(now, ticket)))
    taken = permits
    save()
  end
end

local reply = { taken, wait, available(), wait_for(1), until_full() }
for index, number in ipairs(reply) do
  reply[index] = string.format('%.0f', number)
end
return reply
