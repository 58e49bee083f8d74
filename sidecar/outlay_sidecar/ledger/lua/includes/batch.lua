-- What every operation in one script call shares.
--
-- KEYS[1..11]  the shard's indexes and tallies, in the order below
-- KEYS[12..]   every other key that an operation names
-- ARGV[1]      msgpack: retention_ms, audit_rows, lease_ms, run_idle_ms, max_width, now_ms (tests)
-- ARGV[2]      msgpack: the operations
--
-- Numbers travel as msgpack because cjson would round them to 14 digits.

local LEASES, RUNS, OPEN_RUNS, STANDING, PENDING, NOTICES = unpack(KEYS, 1, 6)
local USAGE_TALLY, TOOL_TALLY, REFUSAL_TALLY, RUN_TALLY, REPEATS = unpack(KEYS, 7, 11)
local MINUTE_MS, HOUR_MS, DAY_MS = 60000, 3600000, 86400000
local NONE = {}

local call, encode, decode = redis.call, cmsgpack.pack, cmsgpack.unpack
local settings = decode(ARGV[1])
local operations = {}

-- The store's clock is the only one, so skew between hosts changes no decision.
local now = settings.now_ms
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Hash fields are read once per batch, and written once at its end.
local fields, changed = {}, {}

local function read_field(key, field)
  local hash = fields[key]
  if not hash then
    hash = {}
    fields[key] = hash
  end
  local value = hash[field]
  if not value then
    local stored = call('HGET', key, field)
    value = stored and decode(stored)
    hash[field] = value
  end
  return value
end

local function write_field(key, field, value)
  fields[key][field] = value
  if not changed[value] then
    changed[value] = {key, field}
  end
end

local function flush_fields()
  for value, place in pairs(changed) do
    call('HSET', place[1], place[2], encode(value))
  end
end

local function read_record(key)
  local stored = call('GET', key)
  return stored and decode(stored)
end

local function write_record(key, record, keep_ms)
  if keep_ms then
    call('SET', key, encode(record), 'PX', keep_ms)
  else
    call('SET', key, encode(record))
  end
end

-- Adds `sign` times each amount. No balance goes below zero, even if its counter was lost.
local function add_amounts(balance, amounts, sign)
  for measure, amount in pairs(amounts) do
    local sum = (balance[measure] or 0) + sign * amount
    balance[measure] = sum > 0 and sum or 0
  end
end
