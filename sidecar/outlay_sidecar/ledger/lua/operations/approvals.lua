-- Requests for more tool calls. A run has at most one pending, and its account has that id. The
-- account also notes an answer that the agent has not heard, in case it was down when that came.

local MAX_REQUESTS_PER_RUN = 20

-- Returns how far each scope's cap must rise to allow `amount` more calls, as
-- {[target index] = {[measure] = rise}}, and whether every cap then stays within `ceilings`.
-- Standing budgets are left out, since only `grant` raises them.
local function raises_for(plan, accounts, measure, amount, ceilings)
  local caps, least = {}, math.huge
  each_cap(plan, accounts, measure, function(index, _, shadow, counted_as, cap, spent)
    if not shadow and plan.targets[index].depth then
      table.insert(caps, {index = index, measure = counted_as, cap = cap, left = cap - spent})
      least = math.min(least, math.max(cap - spent, 0))
    end
  end)
  local raises, within = {}, #caps > 0
  for _, cap in ipairs(caps) do
    local rise = least + amount - cap.left
    if rise > 0 then
      local amounts = raises[cap.index] or {}
      amounts[cap.measure] = math.max(amounts[cap.measure] or 0, rise)
      raises[cap.index] = amounts
      within = within and cap.cap + rise <= (ceilings[cap.measure] or -1)
    end
  end
  return raises, within
end

-- The reason why approving could not help, or nil if it could.
local function why_useless(plan, accounts, measure)
  local capped, why
  each_cap(plan, accounts, measure, function(index, _, shadow, _, cap, spent)
    if not shadow and plan.targets[index].depth then
      capped = true
    elseif not shadow and spent >= cap then
      why = 'A standing budget has no such calls left, and only its owner can raise it.'
    end
  end)
  return why or not capped and 'This run has no cap on such calls to raise.' or nil
end

-- The id of the request whose answer the run has not heard, unless it has made tool calls since.
local function take_unheard(run)
  local unheard = run.unheard
  run.unheard = nil
  return unheard and unheard.tool_calls == tool_calls_of(run) and unheard.id
end

local function mark_heard(target, id)
  local run = read_field(target.key, target.field)
  if run and run.unheard and run.unheard.id == id then
    run.unheard = nil
    write_field(target.key, target.field, run)
  end
end

local function end_request(key, request, accounts, status, who, note)
  if status == 'approved' then
    for index, amounts in pairs((raises_for(request.plan, accounts, request.measure, request.amount, NONE))) do
      raise_caps(accounts[index], amounts)
    end
    for _, account in ipairs(accounts) do
      if account.stopped_by == 'writes' or account.stopped_by == 'destructive' then
        account.stopped_by = nil
      end
    end
  end
  accounts[request.run].approval = nil
  audit(request.plan.trails, {
    event = 'approval_decided', status = status, who = who, why = note,
    amounts = {[request.measure] = request.amount},
  })
  request.status, request.decided_by, request.note, request.decided_ms = status, who, note, now
  request.plan, request.places = nil, nil
  call('ZREM', PENDING, request.id)
  call('ZREM', NOTICES, request.id)
  write_record(key, request, settings.retention_ms)
end

-- request_approval: files `request` under `key`, unless it is known or its run is already waiting.
--
-- request   id, plan, places, run (its target's index), measure, amount, reason, service, run_id
-- ceilings  by measure: approve at once if the caps stay within these
-- timeout_ms, notify
--
-- Answers with the `approval`, or with the id of an `earlier` one that is pending or unheard.
function operations.request_approval(op)
  local request = read_record(op.key)
  if request then
    mark_heard(op.request.plan.targets[op.request.run], request.id)
    return {approval = request, repeated = true}
  end
  request = op.request
  local accounts = load_for_plan(request.plan)
  local run = accounts[request.run]
  local earlier = run.approval or take_unheard(run)
  if earlier then
    return {earlier = earlier}
  end

  count(run, 'approvals')
  request.status, request.requested_ms, request.expires_ms = 'pending', now, now + op.timeout_ms
  audit(request.plan.trails, {
    event = 'approval_requested', why = request.reason, amounts = {[request.measure] = request.amount},
  })
  local _, within = raises_for(request.plan, accounts, request.measure, request.amount, op.ceilings)
  local useless = why_useless(request.plan, accounts, request.measure)
  if useless then
    end_request(op.key, request, accounts, 'denied', 'policy', useless)
  elseif within then
    end_request(op.key, request, accounts, 'approved', 'policy')
  elseif run.approvals > MAX_REQUESTS_PER_RUN then
    end_request(op.key, request, accounts, 'denied', 'policy', 'This run has asked too often.')
  else
    run.approval = request.id
    count_in_launches(request.plan.launches, 'asking')
    write_record(op.key, request)
    call('ZADD', PENDING, request.expires_ms, request.id)
    if op.notify then
      call('ZADD', NOTICES, now, request.id)
    end
  end
  return {approval = request}
end

-- decide_approval: ends the request at `key` with `status`, `who`, `note` and perhaps another
-- `amount`. An overdue request times out instead. With no `status`, nothing else can happen.
function operations.decide_approval(op)
  local request = read_record(op.key)
  if not request then
    call('ZREM', PENDING, op.id)
    return
  end
  local overdue = request.expires_ms <= now
  if request.status ~= 'pending' or not (overdue or op.status) then
    return {approval = request, repeated = true}
  end
  local accounts = load_places(request.places)
  change_launches(request.plan.launches, function(launch)
    launch.asking, launch.answered_ms = math.max((launch.asking or 0) - 1, 0), now
  end)
  if overdue then
    end_request(op.key, request, accounts, 'timed_out')
  else
    request.amount = op.amount or request.amount
    end_request(op.key, request, accounts, op.status, op.who, op.note)
    local run = accounts[request.run]
    run.unheard = {id = request.id, tool_calls = tool_calls_of(run)}
  end
  return {approval = request}
end

-- mark_notified: the webhook has taken the notice of request `id`.
function operations.mark_notified(op)
  call('ZREM', NOTICES, op.id)
end
