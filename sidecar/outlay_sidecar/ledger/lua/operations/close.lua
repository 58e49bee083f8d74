-- close: records how a scope ended. Further work in it resumes it.
--
-- key, field  its account
-- run_id      if it is a run
-- outcome     ok or failed; without it, the run is closed only if it has been idle too long

function operations.close(op)
  local scope = read_field(op.key, op.field)
  if scope and not op.outcome and not scope.ended_ms then
    local deadline = idle_deadline(scope)
    if scope.approval or scope.held.cost_nanos > 0 then
      deadline = math.max(deadline, now + settings.run_idle_ms)
    end
    if deadline > now then
      call('ZADD', OPEN_RUNS, deadline, op.run_id)
      return
    end
  end
  if op.run_id then
    call('ZREM', OPEN_RUNS, op.run_id)
  end
  if not scope then
    return
  end

  scope.ended_ms = op.outcome and now or scope.ended_ms or scope.active_ms
  -- If a run was opened and then went idle, whoever should have closed it has died.
  scope.outcome = op.outcome or expects_close(scope) and 'failed' or scope.closed_as or 'ok'
  if op.run_id and scope.service and not (scope.tallied or scope.wraps) then
    scope.tallied = true
    tally_run(scope, scope.stopped_by and 'budget_exhausted' or scope.outcome)
  end
  write_field(op.key, op.field, scope)
end
