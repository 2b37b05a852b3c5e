-- A batch of calls, one for each key, on the server's clock. `wire.rs` packs them and the replies.
--
-- Numbers here are doubles, which can't hold nanoseconds since 1970. So the ticket is a pair of
-- whole seconds and nanoseconds with a fraction. Other instants are microseconds, as TIME's are.
local SECOND, FOREVER = 1e9, 1152921504606846976
-- An idle ticket's seconds. The epoch won't do, as a step of many years can begin there.
local LONG_AGO = -2 ^ 34
-- For how long a resume or a reset is remembered, in case an older pause has yet to arrive.
local LIFT_KEPT_FOR = 600e6
local TAKE, TAKE_UNLESS_PAUSED, LOOK, REFUND, CAP, PAUSE, RESUME, RESET, ATTEND = 0, 1, 2, 3, 4, 5, 6, 7, 8
local BURSTY, WARMING_UP, BUCKET, STEPPED, FIXED, SLIDING = 0, 1, 2, 3, 4, 5
local min, max, floor, ceil, fmod = math.min, math.max, math.floor, math.ceil, math.fmod
local pack, unpack = struct.pack, struct.unpack

local time = redis.call('TIME')
local now_seconds, now_nanos = tonumber(time[1]), floor(tonumber(time[2]) * 1000 + 0.5)
local now = now_seconds * 1e6 + now_nanos / 1000

local function add(seconds, nanos, span)
  local rest = fmod(span, SECOND)
  local carry = floor((nanos + rest) / SECOND)
  return seconds + floor((span - rest) / SECOND + 0.5) + carry, nanos + rest - carry * SECOND
end

local function idle(call)
  return {
    seconds = LONG_AGO, nanos = 0, interval = call.interval, capacity = call.capacity, coolness = 1,
    pause_end = 0, skipped = 0, excess = 0, excess_until = 0, excess_interval = 0, closed_until = 0,
    paused_at = 0, lifted_at = 0, reset_at = 0, stamped_by = 0,
  }
end

-- The stored state, or an idle one, or nothing if the key holds something else.
local function read(key, call)
  local stored, state = redis.pcall('GET', key), idle(call)
  if not stored then
    return state
  elseif type(stored) ~= 'string' then
    return nil
  elseif string.byte(stored) == 50 and (#stored == 42 or #stored >= 122 and #stored % 16 == 10) then
    state.seconds, state.nanos, state.interval, state.capacity, state.coolness = unpack('<ddddd', stored, 3)
    if #stored > 42 then
      state.pause_end, state.skipped, state.excess, state.excess_until, state.excess_interval,
        state.closed_until, state.paused_at, state.lifted_at, state.reset_at, state.stamped_by =
        unpack('<dddddddddd', stored, 43)
      state.log = string.sub(stored, 123)
    end
    return state
  end
  -- Version 1 has no settings, so its ticket is read in the caller's.
  local seconds, nanos, coolness = string.match(stored, '^1 (%-?%d+) (%d+%.%d+) (%d%.%d+)$')
  state.seconds, state.nanos, state.coolness = tonumber(seconds), tonumber(nanos), tonumber(coolness)
  return (seconds or call.verb == RESET and string.match(stored, '^[12] ')) and state
end

local function store(key, value, lifetime)
  redis.call('SET', key, value, 'PX', string.format('%d', floor(min(lifetime, FOREVER) / 1e6 + 1000.5)))
end

-- More than the doubles' rounding, so that no permit is missing at a round time.
local function slack_of(interval, window)
  return min(0.25, interval / 16) + window * 1e-15
end

local function write(key, it, lifetime)
  local value = pack('<c2ddddd', '2 ', it.seconds, it.nanos, it.interval, it.capacity, it.coolness)
  local lift_matters_for = (min(it.lifted_at, now) + LIFT_KEPT_FOR - now) * 1000
  if it.pause_end > 0 or it.excess > 0 or it.entries or lift_matters_for > 0 then
    value = value .. pack('<dddddddddd', it.pause_end, it.skipped, it.excess, it.excess_until,
      it.excess_interval, it.closed_until, it.paused_at, it.lifted_at, it.reset_at, it.stamped_by) .. (it.log or '')
    lifetime = max(lifetime, (it.excess_until - now) * 1000, lift_matters_for)
  end
  store(key, value, lifetime)
end

-- The last step, as a pair, and the time since. Without steps that is now.
local function last_step(call)
  local period, offset = call.period, call.parameter
  if call.kind ~= STEPPED and call.kind ~= FIXED then
    return now_seconds, now_nanos, 0
  elseif fmod(period, SECOND) == 0 and fmod(offset, SECOND) == 0 then
    local past = fmod(now_seconds + (period - offset) / SECOND, period / SECOND)
    return now_seconds - past, 0, past * SECOND + now_nanos
  end
  -- Seconds times 10^9 are exact, as 2^9 goes into the exponent.
  local phase = fmod(fmod(now_seconds * SECOND, period) + now_nanos + period - offset, period)
  local seconds, nanos = add(now_seconds, now_nanos, -phase)
  return seconds, nanos, phase
end

-- Moves a bucket's debt to the caller's settings, as `algorithm/switch.rs` does, and returns it.
local function switch(state, call, debt, refilled)
  local used = max(0, (debt - state.skipped) / state.interval + state.capacity)
  local kept = min(used, call.capacity + max(0, used - state.capacity))
  local restored = max(0, min(state.excess, call.capacity - kept))
  if used - kept > 1e-6 then
    state.excess_interval = max(state.excess_interval, state.interval)
  end
  state.excess, state.skipped = state.excess - restored + used - kept, 0
  local in_sight = call.kind == FIXED and 0 or (kept + restored) * min(state.excess_interval, call.interval)
  state.excess_until = refilled + (state.excess * state.excess_interval + in_sight) / 1000
  return (kept + restored - call.capacity) * call.interval
end

-- Moves down the warm-up curve of `algorithm/warmup.rs`, and returns the surcharge.
local function warm_up(state, call, cost)
  local period, sloped = call.period, 2 / (1 + call.parameter)
  local function unpaid()
    local height = max(0, 1 - (1 - state.coolness) * (0.5 + sloped) / sloped)
    return period * (1 - sloped) * height * height
  end
  local before = unpaid()
  state.coolness = max(0, state.coolness - cost / (period * (0.5 + sloped)))
  return before - unpaid()
end

-- The verbs of a state that is a ticket. `debt` is how far that lies beyond the last step.
local Ticket = {}

function Ticket.move(state, span)
  state.seconds, state.nanos = add(state.seconds, state.nanos, span)
  state.debt = state.debt + span
end

function Ticket.place(state, debt)
  state.seconds, state.nanos = add(state.step_seconds, state.step_nanos, debt)
  state.debt = debt
end

-- The least debt that a pause allows.
local function held_by_pause(state, call, interval, window)
  local pause = (state.pause_end - now) * 1000
  if call.kind == STEPPED or call.kind == FIXED then
    return floor((state.phase + pause) / call.period) * call.period - window
  end
  return call.kind == BUCKET and pause - interval or pause
end

function Ticket.catch_up(state, call)
  state.step_seconds, state.step_nanos, state.phase = last_step(call)
  state.debt = (state.seconds - state.step_seconds) * SECOND + (state.nanos - state.step_nanos)
  state.slack = slack_of(call.interval, call.window)
  if state.pause_end > 0 and state.pause_end <= now then
    local held = held_by_pause(state, call, state.interval, state.capacity * state.interval)
    Ticket.place(state, max(state.debt, held))
    state.pause_end, state.skipped = 0, 0
  end
  local refilled = now - state.phase / 1000
  if state.excess > 0 then
    state.excess = min(state.excess, (state.excess_until - refilled) * 1000 / state.excess_interval)
  end
  state.excess = state.excess > 1e-6 and state.excess or 0
  if call.kind >= BUCKET and state.capacity > 0
    and (state.interval ~= call.interval or state.capacity ~= call.capacity) then
    Ticket.place(state, switch(state, call, state.debt, refilled))
    state.has_switched = true
  end
  state.interval, state.capacity = call.interval, call.capacity
  if state.debt < -call.window and (call.kind ~= WARMING_UP or state.pause_end == 0) then
    if call.kind == WARMING_UP then
      state.coolness = call.period > 0 and min(1, state.coolness - state.debt / call.period) or 1
    end
    Ticket.place(state, -call.window)
  end
end

-- The debt from which `permits` would be booked.
local function start_of(state, call, permits)
  local start = state.debt
  if state.pause_end >= now then
    start = max(start, held_by_pause(state, call, call.interval, call.window))
  end
  if call.kind == FIXED and permits > 1 then
    local next_window = ceil((start - state.slack) / call.period) * call.period
    return start + permits * call.interval > next_window + state.slack and next_window or start
  end
  return start
end

function Ticket.balance(state, call, debt)
  return floor((state.slack - (debt or state.debt)) / call.interval) + (call.kind < BUCKET and 1 or 0)
end

function Ticket.wait_for(state, call, permits)
  local debt = start_of(state, call, permits) + (call.kind < BUCKET and 0 or permits * call.interval)
  if debt <= state.slack then
    return 0
  elseif call.kind >= STEPPED then
    return ceil((debt - state.slack) / call.period) * call.period - state.phase
  end
  return ceil(debt - state.slack)
end

function Ticket.take(state, call, permits)
  local cost, skipped = min(permits * call.interval, FOREVER), start_of(state, call, permits) - state.debt
  if state.pause_end > now then
    state.skipped = state.skipped + skipped
  end
  if state.excess > 0 and call.kind ~= FIXED then
    state.excess_until = state.excess_until + permits * min(state.excess_interval, call.interval) / 1000
  end
  if call.kind == WARMING_UP and call.period > 0 then
    cost = cost + warm_up(state, call, cost)
  end
  Ticket.move(state, min(skipped + cost, FOREVER - state.debt))
end

-- A window that is told when the permits were `due` takes back only those, while they count.
function Ticket.refund(state, call, permits, due)
  local least_debt = -call.window
  if call.kind == FIXED and due then
    local own_window = floor(((due - now) * 1000 + state.phase) / call.period)
    if own_window < 0 or state.debt > own_window * call.period + state.slack then
      return
    elseif permits <= call.capacity then
      least_debt = (own_window - 1) * call.period
    end
  end
  Ticket.move(state, -max(0, min(permits * call.interval, state.debt - least_debt)))
end

function Ticket.cap(state, call, permits)
  if Ticket.balance(state, call) > permits then
    Ticket.place(state, ((call.kind < BUCKET and 1 or 0) - permits) * call.interval)
  end
end

-- What was booked for the end of the pause is owed from now.
function Ticket.resume(state, call)
  Ticket.move(state, -min(state.skipped, (state.pause_end - now) * 1000))
  state.pause_end = now
  Ticket.catch_up(state, call)
end

function Ticket.until_full(state, call)
  if call.kind >= BUCKET then
    return Ticket.wait_for(state, call, call.capacity)
  end
  return max(0, start_of(state, call, 1) + call.window - state.slack)
end

-- The verbs of a sliding window: a log of when permits come back, as in `algorithm/sliding.rs`.
local Log = {}

function Log.catch_up(state)
  state.entries, state.used = {}, 0
  for at = 1, #(state.log or ''), 16 do
    local returns_at, permits = unpack('<dd', state.log, at)
    if returns_at > now then
      state.entries[#state.entries + 1], state.used = { returns_at, permits }, state.used + permits
    end
  end
  state.pause_end = state.pause_end > now and state.pause_end or 0
end

function Log.balance(state, call)
  local booked = 0
  for _, entry in ipairs(state.entries) do
    booked = booked + (entry[1] > now + ceil(call.period / 1000) and entry[2] or 0)
  end
  return min(max(call.capacity - state.used, -booked), state.closed_until > now and 0 or FOREVER)
end

function Log.wait_for(state, call, permits)
  local due, excess = max(now, state.closed_until), state.used + min(permits, call.capacity) - call.capacity
  for _, entry in ipairs(state.entries) do
    due, excess = excess > 0 and max(due, entry[1]) or due, excess - entry[2]
  end
  return (max(due, state.pause_end) - now) * 1000 + floor((permits - 1) / call.capacity) * call.period
end

function Log.take(state, call, permits, wait)
  local due, cell, entries = now + ceil(wait / 1000), call.period / 64000, state.entries
  if permits > call.capacity then
    permits, state.closed_until = (permits - 1) % call.capacity + 1, due
  end
  local returns_at, at = due + ceil(call.period / 1000), #entries
  while at > 0 and floor(entries[at][1] / cell) > floor(returns_at / cell) do
    at = at - 1
  end
  -- A log that bookings have made long shares entries, which only makes some permits later.
  if at > 0 and (floor(entries[at][1] / cell) == floor(returns_at / cell) or #entries >= 256) then
    entries[at] = { max(entries[at][1], returns_at), entries[at][2] + permits }
  else
    table.insert(entries, at + 1, { returns_at, permits })
  end
  state.used = state.used + permits
end

function Log.refund(state, call, permits, due)
  local entries, cell = state.entries, call.period / 64000
  local own_cell = due and floor((due + ceil(call.period / 1000)) / cell)
  for at = #entries, 1, -1 do
    if not due or floor(entries[at][1] / cell) == own_cell then
      local part = min(permits, entries[at][2])
      entries[at][2], permits, state.used = entries[at][2] - part, permits - part, state.used - part
      if entries[at][2] == 0 then
        state.closed_until = at < #entries and state.closed_until or 0
        table.remove(entries, at)
      end
    end
  end
end

function Log.cap(state, call, permits)
  if call.capacity - state.used > permits then
    Log.take(state, call, call.capacity - state.used - permits, 0)
  end
end

function Log.resume(state)
  state.pause_end = 0
end

function Log.until_full(state, call)
  return Log.wait_for(state, call, call.capacity)
end

local function available(verbs, state, call)
  if state.pause_end <= now then
    return verbs.balance(state, call)
  end
  return min(0, verbs.balance(state, call, verbs == Ticket and start_of(state, call, 1)))
end

local function wait_for(verbs, state, call, permits)
  return min(FOREVER, max(verbs.wait_for(state, call, permits), (state.pause_end - now) * 1000))
end

-- Whether a pause, a resume or a reset was made by `instant`. The replicas' clocks differ, so that
-- counts only if an outage has held it up, or if the stamps are its own replica's.
local function is_outdated(state, call, instant)
  return call.least <= instant and (call.most % 2 == 1 or floor(call.most / 2) == state.stamped_by)
end

-- Notes when a pause, a resume or a reset was made. One that isn't late is the newest, by any clock.
local function stamp(state, call, field)
  if call.most % 2 == 0 and floor(call.most / 2) ~= state.stamped_by then
    state.paused_at, state.lifted_at = min(state.paused_at, call.least - 1), min(state.lifted_at, call.least - 1)
    state.reset_at, state.stamped_by = min(state.reset_at, call.least - 1), floor(call.most / 2)
  end
  state[field] = max(state[field], call.least)
end

local function reset(old, call)
  if is_outdated(old, call, old.reset_at) then
    return old
  end
  local state = idle(call)
  state.paused_at, state.lifted_at, state.stamped_by = old.paused_at, old.lifted_at, old.stamped_by
  if old.pause_end > now and is_outdated(old, call, old.paused_at) then
    state.pause_end = old.pause_end
  end
  stamp(state, call, 'reset_at')
  stamp(state, call, 'lifted_at')
  return state
end

-- Reads the key and works out what the call would take. False if it is refused.
local function prepare(call)
  local verbs, state = call.kind == SLIDING and Log or Ticket, read(call.key, call)
  if not state then
    return false
  elseif call.verb == RESET then
    state = reset(state, call)
  end
  verbs.catch_up(state, call)
  if call.owed > 0 then
    -- What a replica granted alone. As much as is there comes off the balance, and the rest is booked.
    local at_hand = max(0, min(call.owed, verbs.balance(state, call)))
    verbs.cap(state, call, verbs.balance(state, call) - at_hand)
    if call.owed > at_hand then
      verbs.take(state, call, call.owed - at_hand, verbs.wait_for(state, call, call.owed - at_hand))
    end
  end
  call.verbs, call.state = verbs, state
  if call.verb > LOOK then
    return true
  end
  call.permits = call.most > call.least and max(call.least, min(call.most, available(verbs, state, call))) or call.least
  call.wait = wait_for(verbs, state, call, call.permits)
  return call.wait <= call.patience and (call.verb ~= TAKE_UNLESS_PAUSED or state.pause_end <= now)
end

local function finish(call, is_granted)
  local verbs, state, verb, taken = call.verbs, call.state, call.verb, 0
  if not state then
    return pack('<dddddddd', -1, 0, 0, 0, 0, 0, 0, 0)
  elseif verb < LOOK and is_granted then
    taken = call.permits
    verbs.take(state, call, taken, call.wait)
  elseif verb == REFUND then
    verbs.refund(state, call, call.least, call.most > 0 and call.most)
  elseif verb == CAP then
    verbs.cap(state, call, call.least)
  elseif verb == PAUSE then
    local pause_end = now + ceil(min(call.patience, FOREVER) / 1000)
    if pause_end > state.pause_end and not is_outdated(state, call, state.lifted_at) then
      state.pause_end = pause_end
      stamp(state, call, 'paused_at')
    end
  elseif verb == RESUME then
    if state.pause_end > now and not is_outdated(state, call, state.paused_at) then
      verbs.resume(state, call)
    end
    stamp(state, call, 'lifted_at')
  end
  local until_full = min(FOREVER, max(verbs.until_full(state, call), (state.pause_end - now) * 1000))
  if taken > 0 or verb > LOOK or call.owed > 0 or state.has_switched and verb ~= LOOK then
    if state.entries then
      local packed = {}
      for index, entry in ipairs(state.entries) do
        packed[index] = pack('<dd', entry[1], entry[2])
      end
      state.log = table.concat(packed)
    end
    write(call.key, state, until_full + (call.kind == WARMING_UP and call.period or 0))
  end
  return pack('<dddddddd', taken, call.wait or 0, available(verbs, state, call),
    wait_for(verbs, state, call, 1), until_full, max(0, state.pause_end - now) * 1000,
    now + ceil((call.wait or 0) / 1000), max(0, min(verbs.balance(state, call), call.kind >= STEPPED and FOREVER or 1)))
end

-- The hot path: grants permits that a plain bucket has at hand. It builds no tables, which are most
-- of a call's time. Without a reply it has changed nothing.
local function grant_at_once(key, interval, capacity, window, permits)
  local stored, debt, seconds, nanos = redis.pcall('GET', key), -FOREVER, 0, 0
  if stored then
    if type(stored) ~= 'string' or #stored ~= 42 then
      return nil
    end
    local version, old_interval, old_capacity
    version, seconds, nanos, old_interval, old_capacity = unpack('<c2dddd', stored)
    if version ~= '2 ' or old_interval ~= interval or old_capacity ~= capacity then
      return nil
    end
    debt = (seconds - now_seconds) * SECOND + (nanos - now_nanos)
  end
  if debt < -window then
    debt, seconds, nanos = -window, add(now_seconds, now_nanos, -window)
  end
  local slack = slack_of(interval, window)
  debt, seconds, nanos = debt + permits * interval, add(seconds, nanos, permits * interval)
  if debt > slack then
    return nil
  end
  local until_full = max(0, ceil(debt + window - slack))
  store(key, pack('<c2ddddd', '2 ', seconds, nanos, interval, capacity, 1), until_full)
  return pack('<dddddddd', permits, 0, floor((slack - debt) / interval),
    max(0, ceil(debt + interval - slack)), until_full, 0, now, 0)
end

-- Keeps the list of a limit's replicas, each with the share that it may use while it is cut off.
--
-- A share is raised only out of what the others have given up, so they never add up to more than 1.
local function attend(call)
  local LASTS, SETTLES, MOST = 5e6, 3e6, 1024
  local id, held, since, others, claimed = call.least, call.most, now, {}, 0
  local stored = redis.pcall('GET', call.key)
  for at = 1, type(stored) == 'string' and #stored % 32 == 0 and #stored or 0, 32 do
    local other, share, other_since, seen = unpack('<dddd', stored, at)
    if other == id and seen + LASTS > now then
      since = other_since
    elseif seen + LASTS > now and #others < MOST then
      others[#others + 1], claimed = string.sub(stored, at, at + 31), claimed + share
    end
  end
  local share = min(1 / (#others + 1), max(held, 1 - claimed))
  -- After an outage the list may be short of replicas that have yet to come back.
  if call.owed > 0 and now - since < SETTLES then
    share = min(share, held)
  end
  -- It goes on using a higher share until this reply has reached it.
  local own = pack('<dddd', id, max(share, held), since, now)
  redis.call('SET', call.key, table.concat(others) .. own, 'PX', LASTS / 1000)
  return pack('<dddddddd', 0, 0, #others + 1, share * 1e9, 0, 0, 0, 0)
end

-- Calls that are linked to the next are granted all or none.
local replies, linked, is_granted, at = {}, {}, true, 1
for index, key in ipairs(KEYS) do
  local verb, kind, is_linked, interval, capacity, window, period, parameter, least, most, patience, owed
  verb, kind, is_linked, interval, capacity, window, period, parameter, least, most, patience, owed, at =
    unpack('<BBBddddddddd', ARGV[1], at)
  if kind == BUCKET and verb < LOOK and least == most and owed == 0 and is_linked == 0 and #linked == 0 then
    replies[index] = grant_at_once(key, interval, capacity, window, least)
  end
  local call = not replies[index] and {
    key = key, verb = verb, kind = kind, interval = interval, capacity = capacity, window = window,
    period = period, parameter = parameter, least = least, most = most, patience = patience, owed = owed,
  }
  if verb == ATTEND then
    replies[index] = attend(call)
  elseif call then
    linked[#linked + 1], is_granted = call, prepare(call) and is_granted
    if is_linked == 0 then
      for place = 1, #linked do
        replies[index - #linked + place] = finish(linked[place], is_granted)
      end
      linked, is_granted = {}, true
    end
  end
end
return table.concat(replies)
