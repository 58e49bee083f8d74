-- What the operations of a batch share. `main.lua` sets the variables at the start of each batch.
-- Numbers travel as msgpack because cjson would round them to 14 digits.

local LEASES, RUNS, OPEN_RUNS, STANDING, PENDING, NOTICES
local USAGE_TALLY, TOOL_TALLY, REFUSAL_TALLY, RUN_TALLY, REPEATS
local call, encode, decode
local settings, now

local MINUTE_MS, HOUR_MS, DAY_MS = 60000, 3600000, 86400000
local NONE = {}
local MEASURES = {
  'model_requests', 'turns', 'input_tokens', 'output_tokens', 'cost_nanos', 'writes',
  'destructive', 'wall_ms',
}
local operations = {}

-- Decoding is most of a batch's work, so decoded tables are remembered between batches, keyed by
-- their bytes. Every value is still read from the store first, so none can be out of date.
local MAX_MEMO_BYTES = 2 ^ 20
local constants, written, memo_bytes = {}, {}, 0

local function make_room(bytes)
  memo_bytes = memo_bytes + bytes
  if memo_bytes > MAX_MEMO_BYTES then
    constants, written, memo_bytes = {}, {}, bytes
  end
end

-- Decodes an argument that is sent again and again. The caller must not change the table.
local function decode_constant(bytes)
  local value = constants[bytes]
  if not value then
    value = decode(bytes)
    make_room(#bytes)
    constants[bytes] = value
  end
  return value
end

-- Decodes a stored value. The caller may change the table, so it is no longer remembered.
local function decode_stored(bytes)
  local value = written[bytes]
  if not value then
    return decode(bytes)
  end
  written[bytes], memo_bytes = nil, memo_bytes - #bytes
  return value
end

-- Encodes a value to store, and remembers it for the next read. It must not be changed afterwards.
local function encode_stored(value)
  local bytes = encode(value)
  make_room(#bytes)
  written[bytes] = value
  return bytes
end

-- Hash fields are read once per batch, and written once at its end.
local fields, changed

local function read_field(key, field)
  local hash = fields[key]
  if not hash then
    hash = {}
    fields[key] = hash
  end
  local value = hash[field]
  if not value then
    local stored = call('HGET', key, field)
    value = stored and decode_stored(stored)
    hash[field] = value
  end
  return value
end

local function write_field(key, field, value)
  fields[key][field] = value
  changed[value] = true
end

local function flush_fields()
  for key, hash in pairs(fields) do
    for field, value in pairs(hash) do
      if changed[value] then
        call('HSET', key, field, encode_stored(value))
      end
    end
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
