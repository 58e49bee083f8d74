-- reserve: holds a model call's worst case in every account of its plan, or in none.
--
-- id, call      the call's id, and the key of its record
-- plan, subject see `ledger/plans.py`
-- most, least   the amounts asked for, and the smallest that would do (default: `most`)
-- unenforceable the set of measures that cannot be bounded
-- ticket        the OpenCall of `ledger/records.py`, which is stored unread for whoever settles it
-- can_count     the caller can count its input exactly, so do not refuse on input or cost yet
-- has_waited    the caller will wait no longer for the holds of other calls
-- already_sent  record it whatever the caps say
-- offers_tools  include the tool budget in the answer
--
-- verdict: granted, tight (ask again within `room`), count, wait, exhausted, busy, unenforceable

local MODEL_MEASURES = {'model_requests', 'wall_ms', 'cost_nanos', 'input_tokens', 'output_tokens'}
local ONE_REQUEST = {model_requests = 1}

local function hold(op, accounts)
  local most = op.most
  most.model_requests = nil
  for index, account in ipairs(accounts) do
    -- A request counts once it is sent, whatever it turns out to cost.
    add_amounts(account.spent, ONE_REQUEST, 1)
    add_amounts(account.held, most, 1)
    account.streak = nil
    if op.plan.targets[index].kind == 'run' then
      account.needed = account.needed or {}
      account.needed.wall_ms = now - account.started_ms
      for measure in pairs(op.unenforceable or NONE) do
        account.needed[measure] = 2 ^ 53 -- no cap would have let this call through
      end
    end
  end
  local tools = op.offers_tools and tool_budget(op.plan, accounts)
  local answer = {verdict = 'granted', tools = tools}
  write_record(op.call, {state = 'held', amounts = most, ticket = op.ticket, answer = tools and answer})
  call('ZADD', LEASES, now + settings.lease_ms, op.id)
  return answer
end

-- A call asks again and again while it waits, and is counted as waiting only once.
local function wait(op)
  local mark = op.call:gsub(':call:', ':waiting:', 1)
  if op.plan.launches and not call('SET', mark, 1, 'PX', REPEAT_WINDOW_MS, 'GET') then
    count_in_launches(op.plan.launches, 'waits')
  end
  return {verdict = 'wait'}
end

function operations.reserve(op)
  local record = read_record(op.call)
  if record then
    return repeat_answer(record)
  end
  local accounts = load_for_plan(op.plan)
  if op.already_sent then
    note_failed_open(op.plan)
    return hold(op, accounts)
  end

  local least = op.least or op.most
  op.most.model_requests, least.model_requests = 1, 1
  local found = find_obstacles(op.plan, accounts, MODEL_MEASURES, op.most, least, op.unenforceable or NONE)
  local blocker = found.unenforceable or found.exhausted
  if blocker and op.can_count and (blocker.measure == 'cost_nanos' or blocker.measure == 'input_tokens') then
    return {verdict = 'count', obstacle = blocker}
  elseif blocker then
    return refuse(op, accounts, found.unenforceable and 'unenforceable' or 'exhausted', blocker)
  elseif found.tight then
    return {verdict = 'tight', obstacle = found.tight, room = found.room}
  elseif found.busy then
    return op.has_waited and refuse(op, accounts, 'busy', found.busy) or wait(op)
  end
  note_shadows(op, found)
  local answer = hold(op, accounts)
  answer.shadows = found.shadows
  return answer
end
