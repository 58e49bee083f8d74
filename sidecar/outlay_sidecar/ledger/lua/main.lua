-- The library's one function, which runs a batch of operations in order.
--
-- keys[1..11]  the shard's indexes and tallies, in the order below
-- keys[12..]   the other keys that operations name; those that only some refusals and waits use
--              share their hash tag, and are left out so that a granted call does not pay for them
-- args[1]      msgpack: retention_ms, audit_rows, lease_ms, run_idle_ms, max_width, now_ms (tests)
-- args[2]      msgpack: the operations, in which `plan` and `charged_to` are strings of msgpack
--
-- Returns msgpack: {now, {one answer for each operation}}. `ledger/results.py` has their fields.

local function begin(keys, args)
  LEASES, RUNS, OPEN_RUNS, STANDING, PENDING, NOTICES = unpack(keys, 1, 6)
  USAGE_TALLY, TOOL_TALLY, REFUSAL_TALLY, RUN_TALLY, REPEATS = unpack(keys, 7, 11)
  call, encode, decode = redis.call, cmsgpack.pack, cmsgpack.unpack
  fields, changed, settings = {}, {}, decode_constant(args[1])

  -- The store's clock is the only one, so skew between hosts changes no decision.
  now = settings.now_ms
  if not now then
    local time = call('TIME')
    now = time[1] * 1000 + math.floor(time[2] / 1000)
  end
end

local function perform(op)
  op.plan = op.plan and decode_constant(op.plan)
  op.charged_to = op.charged_to and decode_constant(op.charged_to)
  local answer = operations[op.op](op) or NONE
  if answer.repeated then
    -- The first attempt may not have reached the replicas, and WAIT covers only what this
    -- connection has written. So it writes something.
    call('INCR', REPEATS)
  end
  return answer
end

local function run_batch(keys, args)
  begin(keys, args)
  local answers = {}
  for index, op in ipairs(decode(args[2])) do
    -- An operation fails by raising an error, which must not fail those that share its batch.
    local succeeded, answer = pcall(perform, op)
    if not succeeded then
      answer = {failure = type(answer) == 'table' and answer.err or answer}
    end
    -- An empty table would be packed as a list, and an answer must be a map.
    answers[index] = next(answer) and answer or {done = true}
  end
  flush_fields()
  return encode({now, answers})
end
