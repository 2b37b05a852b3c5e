-- One decision on the server's clock, for all of its keys or none. `script.rs` packs it and the replies.
--
-- It follows the rules of the local flavors. Numbers are doubles, which can't hold nanoseconds since
-- 1970, so an instant is the nanoseconds from now until it is stored.
local SECOND, FOREVER = 1e9, 2 ^ 60
local TAKE, TAKE_UNLESS_PAUSED, CHARGE, CAP, LOOK = 0, 1, 2, 3, 4
local REFUND, GIVE_BACK, PAUSE, BACK_OFF, RESUME, RESET, REPORT, PROBE = 5, 6, 7, 8, 9, 10, 11, 12
local BURSTY, WARMING_UP, BUCKET, STEPPED, FIXED, SLIDING = 0, 1, 2, 3, 4, 5
local CALL, HEAD, REPLY = '<BBddddddddddd', '<c2ddddd', '<dddddddddd'
local floor, ceil, pack, unpack = math.floor, math.ceil, struct.pack, struct.unpack

-- In the order of `CALL`, for the first key.
local verb, kind, interval, capacity, window, period, parameter, least, most, span, detail, owed = unpack(CALL, ARGV[1])

-- Fails if a decision would. It writes nothing, as its key is that of no limit.
if verb == PROBE then
  local key = KEYS[1]
  for _, command in ipairs({ { 'TIME' }, key and { 'GET', key }, key and { 'SET', key, '', 'XX' } }) do
    local reply = redis.pcall(_G.unpack(command))
    local code = type(reply) == 'table' and reply.err and string.match(reply.err, '^%u*')
    if code and code ~= 'WRONGTYPE' then
      -- A command that a script may not run has no code of its own.
      return redis.error_reply((code == 'ERR' and 'NOPERM' or code) .. ' ' .. command[1])
    end
  end
  return ''
end

local time = redis.call('TIME')
local now_seconds, now_nanos = time[1] + 0, floor(time[2] * 1000 + 0.5)
local now_micros = now_seconds * 1e6 + now_nanos / 1000

-- Every call pays for defining the functions above the hot path, and for each outer local that they use.

-- A ticket is stored as seconds and nanoseconds, so that charges add up exactly however far off it is.
local function add(seconds, nanos, span)
  local rest = span % 1e9
  local sum = (nanos + rest) % 1e9
  return seconds + (span - rest) / 1e9 + (nanos + rest - sum) / 1e9, sum
end

-- How long before an instant the last step was, and that step as a pair, which is exact however long ago.
-- Steps come `offset` after each whole `period`.
local function step_before(seconds, nanos, period, offset)
  if period % 1e9 == 0 and offset % 1e9 == 0 then
    local past = (seconds - offset / 1e9) % (period / 1e9)
    return past * 1e9 + nanos, seconds - past, 0
  end
  -- Seconds times 10^9 are exact, as 2^9 goes into the exponent. So is `fmod`, unlike `%`.
  local phase = math.fmod(math.fmod(seconds * 1e9, period) + nanos + period - offset, period)
  return phase, add(seconds, nanos, -phase)
end

-- A margin above the doubles' rounding, so that no permit is missing at a round time.
local function slack_of(interval, window) return (interval < 4 and interval / 16 or 0.25) + window * 1e-15 end

-- The hot path: a bucket or a fixed window with unchanged settings grants what it has at hand, or refuses.
-- It comes first, as just defining the functions below takes longer than it does.
if verb < CHARGE and kind >= BUCKET and kind <= FIXED and least == most and detail + owed == 0 and #KEYS == 1 then
  local key, slack, mark = KEYS[1], slack_of(interval, window), 2
  local phase, step_seconds, step_nanos = 0, now_seconds, now_nanos
  if kind ~= BUCKET then
    mark = kind == FIXED and -1 - parameter or 8 + period
    phase, step_seconds, step_nanos = step_before(now_seconds, now_nanos, period, parameter)
  end
  local stored = redis.pcall('GET', key)
  -- `debt` is how far the ticket lies beyond the last step.
  local is_plain, debt, seconds, nanos = not stored, -FOREVER, 0, 0
  if type(stored) == 'string' and #stored == 42 then
    local version, old_interval, old_capacity, old_mark
    version, seconds, nanos, old_interval, old_capacity, old_mark = unpack(HEAD, stored)
    debt = (seconds - step_seconds) * SECOND + (nanos - step_nanos)
    is_plain = version == '2 ' and old_interval == interval and old_capacity == capacity and old_mark == mark
  end
  if debt < -window then
    debt, seconds, nanos = -window, add(step_seconds, step_nanos, -window)
  end
  local cost = least * interval
  local is_granted = debt + cost <= slack
  -- A window may put more than one permit later than a bucket would.
  local is_refused = span == 0 and (kind ~= FIXED or least == 1) and debt + cost + window < FOREVER
  if is_plain and least > 0 and (is_granted or is_refused) then
    local wait = is_granted and 0 or debt + cost - slack
    debt = is_granted and debt + cost or debt
    local next, full = debt + interval - slack, debt + window - slack
    if kind ~= BUCKET then
      wait = ceil(wait / period) * period - phase - slack
      next = ceil(next / period) * period - phase - slack
      full = ceil(full / period) * period - phase - slack
    end
    wait, next, full = wait > 0 and ceil(wait) or 0, next > 0 and ceil(next) or 0, full > 0 and ceil(full) or 0
    if is_granted then
      seconds, nanos = add(seconds, nanos, cost)
      local value = pack(HEAD, '2 ', seconds, nanos, interval, capacity, mark)
      redis.call('SET', key, value, 'PX', floor(full / 1e6 + 1000.5))
    end
    local taken, left = is_granted and least or 0, floor((slack - debt) / interval)
    return pack(REPLY, taken, wait, left, next, full, 0, left, now_micros, now_micros, debt + window)
  end
end

local min, max = math.min, math.max

-- It expires a second after its `lifetime`.
local function store(key, value, lifetime)
  redis.call('SET', key, value, 'PX', floor(min(lifetime, FOREVER) / 1e6 + 1000.5))
end

-- Keeps the list of a limit's replicas, each with the share that it may use while it is cut off.
--
-- A share is raised only out of what the others have given up, so they never add up to more than 1.
if verb == REPORT then
  local LASTS, SETTLES, MOST = 5e6, 3e6, 1024
  local id, held, since, others, claimed = least, most, now_micros, {}, 0
  local stored, last_seen, lowest_id = redis.pcall('GET', KEYS[1]), now_micros + detail / 1000, id
  local own_seen = last_seen
  for at = 1, type(stored) == 'string' and #stored % 32 == 0 and #stored or 0, 32 do
    local other, share, other_since, seen = unpack('<dddd', stored, at)
    if math.abs(other) == math.abs(id) and seen + LASTS > now_micros then
      since = other_since
    elseif seen + LASTS > now_micros and #others < MOST then
      others[#others + 1], claimed = string.sub(stored, at, at + 31), claimed + share
      last_seen, lowest_id = max(last_seen, seen), min(lowest_id, other)
    end
  end
  local share = min(1 / (#others + 1), max(held, 1 - claimed))
  -- After an outage the list may be short of replicas that have yet to come back.
  if owed > 0 and now_micros - since < SETTLES then
    share = min(share, held)
  end
  -- It goes on using a higher share until this reply has reached it.
  local own = pack('<dddd', id, max(share, held), since, own_seen)
  store(KEYS[1], table.concat(others) .. own, (last_seen + LASTS - now_micros) * 1000)
  return pack(REPLY, 0, 0, #others + 1, share * 1e9, 0, 0, lowest_id, 0, 0, 0)
end

-- Below, `c` is a policy, `s` a key's state, and `t` a ticket: a `warmth`, and how far `at`
-- lies beyond the last step. `last_step`, `next_step` and `fullest` count from there too.

local function instant(micros) return (micros - now_micros) * 1000 end
local function micros(at) return now_micros + ceil(min(at, FOREVER) / 1000) end

-- Its `mark` stands for it in the stored state. `seconds` and `nanos` are its last step, or now if it has none.
local function policy(kind, interval, capacity, window, period, parameter)
  local has_steps = kind == STEPPED or kind == FIXED
  local phase, step_seconds, step_nanos = 0, now_seconds, now_nanos
  if has_steps then phase, step_seconds, step_nanos = step_before(now_seconds, now_nanos, period, parameter) end
  local mark = kind == BURSTY and 8 + window or kind == WARMING_UP and 1 or kind == BUCKET and 2
    or kind == STEPPED and 8 + period or kind == FIXED and -1 - parameter or 3
  return {
    kind = kind, interval = interval, capacity = capacity, window = window, period = period,
    parameter = parameter, phase = phase, slack = slack_of(interval, window), mark = mark, has_steps = has_steps,
    seconds = step_seconds, nanos = step_nanos,
  }
end

-- How many steps come after now, up to the instant `at`. A stored instant is within a microsecond.
local function window_of(c, at) return floor((c.phase + at + (at == 0 and 0 or 500)) / c.period) end

local function last_step(c, at) return c.has_steps and window_of(c, at) * c.period or at end

local function next_step(c, ticket) return c.has_steps and ceil((ticket - c.slack) / c.period) * c.period or ticket end

local function fullest(c, at) return last_step(c, at) - c.window end

-- The warm-up of `flavors/warm.rs`: the warmth at an instant, and what is left of the surcharge there.

local function cooling(c) return 0.5 + 2 / (1 + c.parameter) end

local function cooled(c, t, at)
  return at > t.at and max(0, min(t.warmth, c.period * cooling(c)) - (at - t.at) * cooling(c)) or t.warmth
end

local function unpaid(c, warmth)
  local slope = c.period * (cooling(c) - 0.5)
  return warmth < slope and (c.period - slope) * (1 - warmth / slope) ^ 2 or 0
end

-- Tickets, as in `flavors/flavor.rs`.

local function balance(c, t, at)
  local saved = last_step(c, at) - max(t.at, fullest(c, at))
  return floor((saved + c.slack) / c.interval) + (c.kind < BUCKET and 1 or 0)
end

-- The ticket after `permits` are booked as of `at`, when they are due, and where they begin.
local function book(c, t, at, permits, may_split)
  local start, cost, warmth = max(t.at, fullest(c, at)), min(permits * c.interval, 2 * FOREVER), 0
  if c.kind == FIXED and not may_split and start + cost > next_step(c, start) + c.slack then
    start = next_step(c, start)
  elseif c.kind == WARMING_UP then
    local before = cooled(c, t, at)
    warmth = before + cost
    cost = cost + unpaid(c, before) - unpaid(c, warmth)
  end
  local added = start == t.at and start + cost < FOREVER and t.added and t.added + cost
  local due = c.kind < BUCKET and start or next_step(c, start + cost) - c.phase
  return { at = min(start + cost, FOREVER), warmth = warmth, added = added },
    due <= at + c.slack and at or ceil(due - c.slack), start
end

local function change_both(s, change)
  s.ticket, s.unpaused = change(s.ticket), s.unpaused and change(s.unpaused)
end

local function drop_pause(s) s.ticket, s.unpaused = s.unpaused or s.ticket, nil end

-- When callers restart at the rate after a back-off, or now.
local function restart(s, c) return c.kind <= BUCKET and s.back_off < FOREVER and s.back_off or 0 end

local function backed_off(c, t, at)
  local warmth = c.kind == WARMING_UP and cooled(c, t, min(at, 0)) or 0
  return { at = max(t.at, c.kind == BUCKET and at - c.interval or at), warmth = warmth }
end

local function back_off(s, c)
  if restart(s, c) > 0 then change_both(s, function(t) return backed_off(c, t, s.back_off) end) end
end

-- What is left at an instant of the excess of `flavors/excess.rs`, which time and being full earn back.
local function excess_at(s, c, t, at)
  if s.excess == 0 then return 0 end
  local passed, slower = max(0, last_step(c, at) - s.excess_since), max(s.excess_interval, c.interval)
  local left = s.excess - passed * (1 / s.excess_interval - 1 / slower) - max(0, fullest(c, at) - t.at) / slower
  return left > 1e-6 and left or 0
end

local function earn_excess(s, c)
  if s.excess > 0 then
    local t = s.unpaused or s.ticket
    s.excess, s.excess_since = excess_at(s, c, t, 0), max(0, s.excess_since)
    if t.at < fullest(c, 0) then t.at, t.added = fullest(c, 0), nil end
  end
end

local function undo(s, c, worth)
  change_both(s, function(t)
    local warmth = max(0, t.warmth - worth)
    local at = t.at - worth - (t.warmth > 0 and unpaid(c, warmth) - unpaid(c, t.warmth) or 0)
    -- Not beyond full, or a longer burst could claim it.
    return { at = c.kind == BURSTY and max(at, min(t.at, fullest(c, 0))) or at, warmth = warmth }
  end)
  back_off(s, c)
  earn_excess(s, c)
end

-- Fixed windows, as in `flavors/fixed.rs`. A run has the windows up to a number from the current one,
-- and the permits in each. The state's entries are the runs that its ticket has passed and reads as full.

local function push(runs, to, count)
  local last = runs[#runs]
  if to > (last and last[1] or 0) then
    runs[last and last[2] == count and #runs or #runs + 1] = { to, count }
  end
end

local function runs_of(s, c)
  local runs, beyond = {}, s.ticket.at - fullest(c, 0)
  for _, entry in ipairs(s.entries) do
    push(runs, window_of(c, entry[1] + c.period / 2), entry[2])
  end
  local whole = floor((beyond + c.slack) / c.period)
  push(runs, whole, c.capacity)
  push(runs, whole + 1, max(0, ceil((beyond - whole * c.period - c.slack) / c.interval)))
  return runs
end

local function set_runs(s, c, runs)
  if #runs > 0 and runs[#runs][2] == 0 then runs[#runs] = nil end
  local last = table.remove(runs) or { 1, 0 }
  s.ticket = { at = fullest(c, 0) + (last[1] - 1) * c.period + min(last[2], c.capacity) * c.interval, warmth = 0 }
  push(runs, last[2] > c.capacity and last[1] or last[1] - 1, last[2])
  s.entries = {}
  for at = 1, min(64, #runs > 0 and runs[#runs][2] == c.capacity and #runs - 1 or #runs) do
    s.entries[at] = { runs[at][1] * c.period - c.phase, runs[at][2] }
  end
end

-- Takes `permits` off the window with this `number`, or without one off the last windows.
local function refund_fixed(s, c, permits, number)
  local runs, kept = runs_of(s, c), {}
  while not number and #runs > 0 do
    local run = table.remove(runs)
    local all = (run[1] - (#runs > 0 and runs[#runs][1] or 0)) * run[2]
    if permits < all then
      number, permits = run[1] - floor(permits / run[2]) - 1, permits % run[2]
      push(runs, number + 1, run[2])
    else
      permits = permits - all
    end
  end
  for _, run in ipairs(runs) do
    push(kept, min(run[1], number), run[2])
    push(kept, min(run[1], number + 1), max(0, run[2] - permits))
    push(kept, run[1], run[2])
  end
  set_runs(s, c, kept)
end

-- A sliding window, as in `flavors/sliding/view.rs`. An entry has when permits come back, and how many.

local function count_after(s, at)
  local count = 0
  for _, entry in ipairs(s.entries) do count = count + (entry[1] > at and entry[2] or 0) end
  return count
end

local function log_due(s, c, at, permits)
  local excess = count_after(s, 0) + min(permits, c.capacity) - c.capacity
  for _, entry in ipairs(s.entries) do
    at, excess = excess > 0 and max(at, entry[1]) or at, excess - entry[2]
  end
  return max(at, s.closed_until) + floor((permits - 1) / c.capacity) * c.period
end

local function log(s, c, due, permits)
  local entries, returns_at = s.entries, due + c.period
  local at, cell = #entries, c.capacity > 64 and c.period / 64000 or 1
  local function cell_of(it) return ceil(micros(it) / cell) end
  while at > 0 and cell_of(entries[at][1]) > cell_of(returns_at) do at = at - 1 end
  -- A log that bookings have made long shares entries, which only makes some permits later.
  if at > 0 and (cell_of(entries[at][1]) == cell_of(returns_at) or #entries >= 256) then
    entries[at] = { max(entries[at][1], returns_at), entries[at][2] + permits }
  else
    table.insert(entries, at + 1, { returns_at, permits })
  end
end

-- Takes `permits` off the entry that has those which were `due` then, or without that off the last.
local function refund_log(s, c, permits, due)
  local entries, at = s.entries, #s.entries
  while due and at > 1 and entries[at - 1][1] > due + c.period - 1000 do at = at - 1 end
  while at > 0 and permits > 0 and (not due or due + c.period > 0 and entries[at][1] > due + c.period - 1000) do
    local entry = entries[at]
    local part = min(permits, entry[2])
    entry[2], permits = entry[2] - part, permits - part
    if entry[2] == 0 and math.abs(entry[1] - c.period - s.closed_until) < 1000 and s.closed_until > 0 then
      -- It is the last window of a request above the limit, and the one before takes its place.
      entry[1], entry[2], s.closed_until = s.closed_until, c.capacity, s.closed_until - c.period
      local gap = max(0, s.closed_until - (at > 1 and entries[at - 1][1] or 0))
      local skipped = floor(min(permits / c.capacity, gap / c.period))
      entry[1], s.closed_until = entry[1] - skipped * c.period, s.closed_until - skipped * c.period
      permits, due = permits - skipped * c.capacity, due and s.closed_until
      if at > 1 and s.closed_until < entries[at - 1][1] + 1000 or s.closed_until <= 0 then s.closed_until = 0 end
    else
      if entry[2] == 0 then table.remove(entries, at) end
      at = due and 0 or at - 1
    end
  end
end

-- The verbs, for every policy.

local function available(s, c, at)
  if c.kind ~= SLIDING then return balance(c, s.ticket, at) end
  local left = max(c.capacity - count_after(s, at), -count_after(s, at + c.period + 1000))
  return s.closed_until > at and min(left, 0) or left
end

-- When `permits` are due as of `at`, with so many more left after them.
local function due_of(s, c, at, permits, leaving)
  if c.kind == SLIDING then return log_due(s, c, at, permits + (leaving or 0)) end
  local t, due = book(c, s.ticket, at, permits)
  if (leaving or 0) > 0 then
    t, due = book(c, leaving > 1 and book(c, t, at, leaving - 1, true) or t, at, 1)
  end
  return due
end

local function full_at(s, c, at)
  if c.kind == SLIDING then return log_due(s, c, at, c.capacity) end
  return max(at, ceil(next_step(c, max(s.ticket.at, fullest(c, at)) + c.window) - c.phase - c.slack))
end

-- Books `permits` as of `at`, and returns when they are due.
local function take(s, c, at, permits)
  if c.kind == SLIDING then
    local due = log_due(s, c, at, permits)
    if permits > c.capacity then
      -- An earlier request above the limit gets an entry, to keep its place if this one is refunded.
      if s.closed_until > 0 then log(s, c, s.closed_until - c.period, c.capacity) end
      s.closed_until = due
    end
    log(s, c, due, (permits - 1) % c.capacity + 1)
    return due
  end
  local t, due, start = book(c, s.ticket, at, permits)
  if c.kind == FIXED and start > max(s.ticket.at, fullest(c, 0)) then
    local runs = runs_of(s, c)
    push(runs, window_of(c, start - c.phase) + 1, 0)
    push(runs, window_of(c, start - c.phase) + 2, c.capacity)
    set_runs(s, c, runs)
  elseif c.kind ~= FIXED and (s.unpaused or at > restart(s, c)) then
    s.booked = (s.unpaused and s.booked or 0) + permits
    s.unpaused = book(c, s.unpaused or s.ticket, restart(s, c), permits)
  end
  s.ticket = t
  return due
end

-- Charges `permits` that were used already, or those that fit in one window. Returns how many, and when.
local function charge(s, c, permits)
  if c.kind >= FIXED then
    local room = available(s, c, 0)
    room = c.kind == FIXED and room % c.capacity or room
    permits = room > 0 and min(permits, room) or permits > 8 * c.capacity and permits or min(permits, c.capacity)
    return permits, take(s, c, 0, permits)
  end
  change_both(s, function(t) return (book(c, t, 0, permits)) end)
  return permits, 0
end

local function cap(s, c, permits)
  if c.kind == SLIDING and s.closed_until < c.period and c.capacity - count_after(s, 0) > permits then
    log(s, c, 0, c.capacity - count_after(s, 0) - permits)
  elseif c.kind ~= SLIDING then
    change_both(s, function(t)
      local at = last_step(c, 0) - (permits - (c.kind < BUCKET and 1 or 0)) * c.interval
      return balance(c, t, 0) > permits and { at = at, warmth = t.warmth > 0 and cooled(c, t, 0) or 0 } or t
    end)
  end
end

-- Moving to another policy, as in `flavors/bucket.rs` and `flavors/uses.rs`.

local function convert_bucket(s, old, c, t, at, is_at_restart)
  local visible, added = max(0, t.at - fullest(old, at)) / old.interval, max(0, c.capacity - old.capacity)
  local hidden = excess_at(s, old, t, at)
  local shown = min(visible + min(hidden, added), c.capacity + max(0, visible - old.capacity))
  shown = is_at_restart and max(0, c.capacity + visible - old.capacity) or shown
  local interval = max(hidden > added and s.excess_interval or 0, visible > shown and old.interval or 0)
  return { at = min(fullest(c, at) + shown * c.interval, FOREVER), warmth = 0 },
    interval > 0 and visible + hidden - shown or 0, interval
end

-- Each has its permits, when they were due, when they are all back, and the time between returns.
local function uses_of(s, c)
  local uses = { s.uncounted }
  if c.kind == SLIDING then
    for _, it in ipairs(s.entries) do uses[#uses + 1] = { it[2], it[1] - c.period, it[1], 0 } end
    local unlogged = ceil(s.closed_until / c.period) * c.capacity - count_after(s, 0) + count_after(s, s.closed_until)
    uses[#uses + 1] = { max(0, unlogged), s.closed_until - c.period, s.closed_until, 0 }
  elseif c.kind == FIXED then
    local from = 0
    for _, run in ipairs(runs_of(s, c)) do
      local ends = run[1] * c.period - c.phase
      uses[#uses + 1], from = { (run[1] - from) * run[2], max(0, ends - c.period), ends, 0 }, run[1]
    end
  else
    drop_pause(s)
    local t, at, between = s.ticket, restart(s, c), c.has_steps and 0 or c.interval
    -- A warm-up's surcharge is no permit.
    local longest = t.warmth > 0 and t.warmth or FOREVER
    local function since(it) return max(0, ceil((min(t.at - it, longest) - c.slack) / c.interval)) end
    local all, owing, due = since(fullest(c, at)), since(last_step(c, at)), max(0, next_step(c, t.at) - c.phase)
    uses[#uses + 1] = { all - owing, 0, full_at(s, c, 0), between }
    uses[#uses + 1] = { owing, due, full_at(s, c, 0), between }
    uses[#uses + 1] = { ceil(s.excess - 1e-6), 0, s.excess * s.excess_interval, s.excess_interval }
  end
  return uses
end

local function left_of(it, permits)
  permits = it[3] <= 0 and 0 or it[4] > 0 and min(permits, ceil(it[3] / it[4] - 1e-6)) or permits
  return permits > 0 and { permits, it[2], it[3], it[4] } or nil
end

-- Both go on coming back, side by side.
local function sum_of(one, other)
  local between = one[4] * other[4] / max(1e-300, one[4] + other[4])
  return { one[1] + other[1], max(one[2], other[2]), max(one[3], other[3]), between }
end

local function convert_uses(s, old, c)
  local uses, room = uses_of(s, old), c.capacity > 0 and c.capacity or floor((c.window + c.slack) / c.interval) + 1
  table.sort(uses, function(one, other) return one[2] > other[2] or one[2] == other[2] and one[3] > other[3] end)
  s.ticket, s.entries, s.closed_until, s.excess, s.uncounted = { at = -FOREVER, warmth = 0 }, {}, 0, 0, nil
  local counted, sum, runs = {}, 0, {}
  for _, it in ipairs(uses) do
    local counts = c.kind < FIXED or c.kind == FIXED and it[2] >= -c.phase or c.kind == SLIDING and it[2] > -c.period
    local permits = not counts and 0 or it[2] > 0 and it[1] or min(it[1], room)
    local more, rest = left_of(it, it[1] - permits), s.uncounted
    room, sum = room - (it[2] > 0 and 0 or permits), sum + permits
    if permits > 0 then table.insert(counted, 1, { it[2], permits }) end
    s.uncounted = more and rest and sum_of(more, rest) or more or rest
  end
  local in_window = 0
  for at, it in ipairs(counted) do
    if c.kind == SLIDING then
      log(s, c, it[1], it[2])
    elseif c.kind == FIXED then
      local number = window_of(c, max(0, it[1]))
      in_window = in_window + it[2]
      if not counted[at + 1] or window_of(c, max(0, counted[at + 1][1])) > number then
        push(runs, number, 0)
        push(runs, number + 1, in_window)
        in_window = 0
      end
    end
  end
  if c.kind == FIXED then
    set_runs(s, c, runs)
  elseif c.kind < FIXED and sum > 0 then
    s.ticket.at = min(fullest(c, 0) + sum * c.interval, FOREVER)
  end
end

local function convert(s, c)
  local old = s.policy
  if old.kind == c.kind and old.interval == c.interval and old.capacity == c.capacity and old.mark == c.mark then
    s.policy = c
    return
  elseif s.uncounted or old.kind ~= c.kind
    or c.kind >= STEPPED and (math.abs(old.period - c.period) > c.period * 1e-14 or old.mark ~= c.mark) then
    convert_uses(s, old, c)
  elseif c.kind == FIXED then
    set_runs(s, c, runs_of(s, old))
  elseif c.kind == BUCKET or c.kind == STEPPED then
    local at = restart(s, old)
    local paused = s.unpaused and convert_bucket(s, old, c, s.ticket, s.gate, s.gate == at)
    s.ticket, s.excess, s.excess_interval = convert_bucket(s, old, c, s.unpaused or s.ticket, at, at > 0)
    s.ticket, s.unpaused, s.excess_since = paused or s.ticket, paused and s.ticket, at
  end
  s.policy, s.has_moved = c, true
  back_off(s, c)
end

-- The stored state. `docs/formats.md` describes it.

-- An idle ticket's seconds. The epoch won't do, as a step of many years can begin there.
local LONG_AGO = -2 ^ 34
local BACK_OFF_END, BOOKED, UNPAUSED_WARMTH, EXCESS_SINCE = 1, 2, 3, 4
local WARMTH, WARM_UP, COLD_FACTOR, UNCOUNTED = 5, 6, 7, 8

local function idle(c)
  return {
    policy = c, ticket = { at = -FOREVER, warmth = 0 }, entries = {}, closed_until = 0,
    gate = 0, back_off = 0, excess = 0, excess_interval = 0, excess_since = 0,
  }
end

-- The policy that a state was written under. Where that doesn't say, it is like the caller's.
local function stored_policy(s, c, interval, capacity, mark, notes)
  local window, is_unmarked = interval * capacity, mark >= 0 and mark <= 1
  if mark < 0 or capacity > 0 and is_unmarked and #s.entries == 0 and c.kind == FIXED then
    local period = math.abs(window - c.period) <= c.period * 1e-14 and c.period or floor(window + 0.5)
    return policy(FIXED, interval, capacity, period, period, mark < 0 and -1 - mark or c.parameter % period)
  elseif #s.entries > 0 or s.closed_until > 0 or mark == 3 and s.seconds == LONG_AGO then
    return policy(SLIDING, interval, capacity, window, max(1, floor(window + 0.5)), 0)
  elseif capacity > 0 and (mark > 3 or is_unmarked and c.kind == STEPPED) then
    local period = (is_unmarked or mark == c.mark and c.kind == STEPPED) and c.period or mark - 8
    return policy(STEPPED, interval, capacity, window, period, 0)
  elseif capacity > 0 then
    return policy(BUCKET, interval, capacity, window, 0, 0)
  elseif mark > 3 or not notes[WARMTH] and c.kind ~= WARMING_UP then
    return policy(BURSTY, interval, 0, mark > 3 and mark - 8 or c.kind == BURSTY and c.window or 0, 0, 0)
  end
  local it = policy(WARMING_UP, interval, 0, 0, notes[WARM_UP] or c.period, notes[COLD_FACTOR] or c.parameter)
  s.ticket.warmth = notes[WARMTH] or (1 - mark) * it.period * cooling(it)
  return it
end

-- The stored state, or an idle one, or nothing if the key holds something else.
local function read(key, c)
  local stored, s, notes = redis.pcall('GET', key), idle(c), {}
  local _, interval, capacity, mark
  if type(stored) ~= 'string' then
    return not stored and s or nil
  elseif string.sub(stored, 1, 2) == '2 ' and (#stored == 42 or #stored >= 122 and #stored % 16 == 10) then
    _, s.seconds, s.nanos, interval, capacity, mark = unpack(HEAD, stored)
    -- A key that was reset has no policy. One that is merely idle keeps its own.
    if s.seconds == LONG_AGO and #stored == 42 and mark >= 0 and mark <= 1 then return s end
  else
    local seconds, nanos, coolness = string.match(stored, '^1 (%-?%d+) (%d+%.%d+) (%d%.%d+)$')
    if not seconds then return nil, string.match(stored, '^[12] ') end
    s.seconds, s.nanos, mark = tonumber(seconds), tonumber(nanos), tonumber(coolness)
    interval, capacity, stored = c.interval, c.capacity, ''
  end
  local pause_end, skipped, excess_until, closed_until, paused_at = 0, 0, 0, 0, 0
  if #stored > 42 then
    pause_end, skipped, s.excess, excess_until, s.excess_interval, closed_until, paused_at =
      unpack('<ddddddd', stored, 43)
  end
  for at = 123, #stored, 16 do
    local first, second = unpack('<dd', stored, at)
    if first < 0 then
      notes[-first] = second
    elseif first > now_micros then
      s.entries[#s.entries + 1] = { instant(first), second }
    end
  end
  local function future(it)
    return it and it > now_micros and (instant(it) > FOREVER / 2 and FOREVER or instant(it)) or 0
  end
  s.back_off, s.closed_until, s.is_stored = future(notes[BACK_OFF_END]), future(closed_until), true
  s.gate = max(future(pause_end), s.back_off)
  local is_changed = interval ~= c.interval
  c = stored_policy(s, c, interval, capacity, mark, notes)
  s.policy, s.ticket.added = c, 0
  s.ticket.at = max(-FOREVER, (s.seconds - c.seconds) * SECOND + (s.nanos - c.nanos))
  -- If unmarked steps were shorter than the caller's, a ticket in the past is still no debt.
  if c.kind == STEPPED and mark <= 1 and is_changed and s.ticket.at <= c.phase then
    s.ticket = { at = min(s.ticket.at, 0), warmth = 0 }
  end
  if s.gate > 0 and c.kind < FIXED and (skipped ~= 0 or notes[BOOKED] or paused_at > 0) then
    s.unpaused = { at = s.ticket.at - skipped, warmth = notes[UNPAUSED_WARMTH] or s.ticket.warmth }
    s.booked = notes[BOOKED] or FOREVER
  end
  -- Release 0.2.0 stamps its pauses, and means them to leave one permit at their end.
  if paused_at > 0 and pause_end > 0 and c.kind <= BUCKET and s.gate < FOREVER then
    s.ticket = backed_off(c, s.ticket, instant(pause_end))
  end
  if s.excess > 0 and not notes[EXCESS_SINCE] then
    s.excess = max(0, min(s.excess, (instant(excess_until) + c.phase) / s.excess_interval))
  end
  if s.excess > 0 and c.kind == FIXED then
    local count = max(0, c.capacity - balance(c, s.ticket, 0)) + ceil(s.excess - 1e-6)
    s.entries, s.excess = { { c.period - c.phase, count } }, 0
  end
  s.excess_since = notes[EXCESS_SINCE] and instant(notes[EXCESS_SINCE]) + c.phase or 0
  earn_excess(s, c)
  local it = notes[UNCOUNTED]
    and { notes[UNCOUNTED], instant(notes[UNCOUNTED + 1]), instant(notes[UNCOUNTED + 2]), notes[UNCOUNTED + 3] }
  s.uncounted = it and left_of(it, it[1])
  return s
end

local function write(key, s)
  local c, t, it, pairs = s.policy, s.ticket, s.uncounted, {}
  local seconds, nanos, mark, lifetime = LONG_AGO, 0, c.mark, max(s.gate, full_at(s, c, 0))
  if t.at > -FOREVER then
    seconds, nanos = add(t.added and s.seconds or c.seconds, t.added and s.nanos or c.nanos, t.added or t.at)
  end
  local function note(number, value) pairs[#pairs + 1] = value and pack('<dd', -number, value) or nil end
  local excess_until = lifetime + s.excess * max(s.excess_interval, c.interval)
    + (c.has_steps and s.excess > 0 and c.period or 0)
  if c.kind == WARMING_UP then
    mark, lifetime = c.period > 0 and max(0, 1 - t.warmth / c.period / cooling(c)) or 1, lifetime + c.period
    note(WARMTH, t.warmth)
    note(WARM_UP, c.period)
    note(COLD_FACTOR, c.parameter)
    note(UNPAUSED_WARMTH, s.unpaused and s.unpaused.warmth)
  end
  note(BACK_OFF_END, s.back_off > 0 and micros(s.back_off))
  note(BOOKED, s.unpaused and s.booked)
  note(EXCESS_SINCE, s.excess > 0 and micros(s.excess_since - c.phase))
  for at, value in ipairs(it and { it[1], micros(it[2]), micros(it[3]), it[4] } or {}) do
    note(UNCOUNTED + at - 1, value)
  end
  for _, entry in ipairs(s.entries) do pairs[#pairs + 1] = pack('<dd', micros(entry[1]), entry[2]) end
  local value = pack(HEAD, '2 ', seconds, nanos, c.interval, c.capacity, mark)
  if #pairs > 0 or s.gate > 0 or s.closed_until > 0 then
    value = value .. pack(REPLY, s.gate > 0 and micros(s.gate) or 0, s.unpaused and t.at - s.unpaused.at or 0,
      s.excess, s.excess > 0 and micros(excess_until) or 0, s.excess_interval,
      s.closed_until > 0 and micros(s.closed_until) or 0, 0, 0, 0, 0) .. table.concat(pairs)
  end
  store(key, value, max(lifetime, excess_until, it and it[3] or 0))
end

-- The calls that act on a key under whichever policy it has.
local function obey(s, call)
  local c, verb, span = s.policy, call.verb, call.span > FOREVER / 2 and FOREVER or call.span
  local due = verb == GIVE_BACK and instant(call.most)
  if verb <= GIVE_BACK and c.kind == SLIDING then
    refund_log(s, c, call.least, due)
  elseif verb <= GIVE_BACK and c.kind == FIXED then
    -- A request above the limit has several windows, which come back only if they are the last.
    local number = due and window_of(c, due)
    local is_last = due and call.least > c.capacity and number >= 0 and s.ticket.at <= last_step(c, due) + c.slack
    if not due or number >= 0 then refund_fixed(s, c, call.least, not is_last and number) end
  elseif verb == GIVE_BACK then
    -- Only as far as they have yet to be earned back. Any more would be another caller's.
    local booked_at = last_step(c, min(0, instant(call.detail)))
    local rounding = c.slack + (call.span - booked_at) * 1e-15
    local is_last = c.interval == call.old_interval
      and (s.unpaused or s.ticket).at <= booked_at - c.window + call.span + rounding
    local earned = is_last and -FOREVER or last_step(c, 0) - booked_at
    local repriced = c.kind < BUCKET and 1 or c.interval / call.old_interval
    local worth = call.least * (c.kind < BUCKET and call.old_interval or c.interval)
    undo(s, c, max(0, min(worth, call.span * repriced - earned * max(1, repriced))))
  elseif verb == REFUND then
    undo(s, c, min(call.least * c.interval, FOREVER))
    s.booked = s.unpaused and s.booked - call.least
    if s.unpaused and s.booked <= 0 then drop_pause(s) end
  else
    local gate = s.gate
    s.back_off = verb == BACK_OFF and max(s.back_off, span) or s.back_off
    s.gate = verb == RESUME and s.back_off or max(gate, span)
    if s.gate < gate or s.gate == FOREVER then drop_pause(s) end
    if verb == BACK_OFF and span == 0 and c.kind <= BUCKET then
      change_both(s, function(t) return backed_off(c, t, 0) end)
    end
    back_off(s, c)
  end
end

-- Reads the key and works out what the call would take. False if it is refused.
local function prepare(call)
  local c = call.policy
  local s, is_damaged = read(call.key, c)
  if call.verb == RESET and (s or is_damaged) then
    if is_damaged or s.is_stored then store(call.key, pack(HEAD, '2 ', LONG_AGO, 0, c.interval, c.capacity, 1), 0) end
    s = idle(c)
  elseif not s then
    return false
  elseif call.verb > LOOK and (s.is_stored or call.verb == PAUSE or call.verb == BACK_OFF) then
    obey(s, call)
    write(call.key, s)
  elseif call.verb == LOOK and call.span > 0 then
    -- A peek is under the policy of the stored use, and tells its burst.
    call.burst = 0
    if s.is_stored and full_at(s, s.policy, 0) > 0 then
      c, call.policy = s.policy, s.policy
      call.burst = c.capacity > 0 and c.capacity or max(1, floor(c.window / c.interval * (1 + 1e-12)))
    end
  end
  call.state = s
  convert(s, c)
  local owed = call.owed
  while owed > 0 do
    owed = owed - charge(s, c, owed)
  end
  -- At once, as the next call may be on the same key.
  if call.owed > 0 then write(call.key, s) end
  local at_hand = s.gate == 0 and available(s, c, 0) - call.detail or 0
  call.permits = call.most > call.least and max(call.least, min(call.most, at_hand)) or call.least
  if call.verb >= CHARGE and call.verb ~= LOOK or call.permits == 0 then
    return true
  end
  -- What is at hand needs no wait, even if there is too much of it to count exactly.
  call.wait = s.gate == FOREVER and FOREVER or call.permits > call.least and 0
    or due_of(s, c, s.gate, call.permits, call.detail)
  return s.gate < FOREVER and call.wait <= call.span and (call.verb ~= TAKE_UNLESS_PAUSED or s.gate == 0)
end

local function finish(call, is_granted)
  local s, c, taken, due = call.state, call.policy, 0, 0
  if not s then
    return pack(REPLY, -1, 0, 0, 0, 0, 0, 0, 0, 0, 0)
  elseif call.verb < CHARGE and is_granted and call.permits > 0 then
    taken, due = call.permits, take(s, c, s.gate, call.permits)
  elseif call.verb == CHARGE then
    taken, due = charge(s, c, call.least)
  elseif call.verb == CAP then
    cap(s, c, call.least)
  end
  if taken > 0 or call.verb == CAP or s.has_moved and s.is_stored and call.verb < LOOK then
    write(call.key, s)
  end
  local open = s.gate < FOREVER and s.gate or 0
  -- A charge is for now, and not for the end of a pause.
  local ticket = call.verb == CHARGE and s.unpaused or s.ticket
  local used = c.kind == SLIDING and due + c.period or ticket.at - fullest(c, 0)
  return pack(REPLY, taken, min(call.wait or 0, FOREVER), min(available(s, c, open), s.gate > 0 and 0 or FOREVER),
    min(max(s.gate, due_of(s, c, open, 1)), FOREVER), min(max(s.gate, full_at(s, c, open)), FOREVER), s.gate,
    s.unpaused and balance(c, s.unpaused, restart(s, c)) or available(s, c, restart(s, c)),
    now_micros, micros(due), call.burst or used)
end

local calls, replies, is_granted = {}, {}, true
for index, key in ipairs(KEYS) do
  local verb, kind, interval, capacity, window, period, parameter, least, most, span, detail, owed, old_interval =
    unpack(CALL, ARGV[index])
  calls[index] = {
    key = key, verb = verb, policy = policy(kind, interval, capacity, window, period, parameter),
    least = least, most = most, span = span, detail = detail, owed = owed, old_interval = old_interval,
  }
  is_granted = prepare(calls[index]) and is_granted
end
for index, call in ipairs(calls) do
  replies[index] = finish(call, is_granted)
end
return table.concat(replies)
