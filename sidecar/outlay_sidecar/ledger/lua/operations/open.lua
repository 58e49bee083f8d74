-- open: starts or resumes a scope. A run takes a turn the first time that it is opened.
--
-- plan, subject  as for reserve
-- own            the index of the scope's target
-- takes_turn     false to record a run without starting it
-- unenforceable  measures that cannot be bounded for the model that the scope will use
--
-- verdict: granted, with the scope's own `limits` as stored; exhausted; unenforceable

function operations.open(op)
  local accounts = load_for_plan(op.plan, true)
  local scope, target = accounts[op.own], op.plan.targets[op.own]
  if op.unenforceable then
    local found = find_obstacles(op.plan, accounts, MODEL_MEASURES, NONE, NONE, op.unenforceable)
    if found.unenforceable then
      return refuse(op, accounts, 'unenforceable', found.unenforceable)
    end
  end
  local shadows
  if target.kind == 'run' and op.takes_turn and not scope.opened then
    local refusal, found = spend_one(op, accounts, 'turns')
    if refusal then
      scope.ended_ms = now
      return refusal
    end
    scope.opened, shadows = true, found.shadows
  end
  if target.kind == 'run' then
    scope.closed_as = nil
    call('ZADD', OPEN_RUNS, idle_deadline(scope), op.plan.run_id)
  end
  return {verdict = 'granted', limits = scope.limits, shadows = shadows}
end

-- mark_connected: notes that a guarded process has joined the run at `key`, if there is such a run.
function operations.mark_connected(op)
  local run = read_field(op.key, op.field)
  if run and not run.connected then
    run.connected = true
    write_field(op.key, op.field, run)
  end
end
