-- release: gives back a model call that surely cost nothing, or a tool call that had no effect.
--
-- id, call, charged_to  as for settle
-- sent  the provider saw the request, so it still counts as one
--
-- state: released, or the state that the call had already reached
-- still_open: the call needs `charged_to`, so the sidecar must read it and ask again

-- Notes the run's counts before a call is given back. That call still had to fit under the caps,
-- and calibration needs to know it.
local function note_needed(run, returned)
  local needed, spent = run.needed or {}, run.spent
  for measure in pairs(returned) do
    needed[measure] = math.max(needed[measure] or 0, spent[measure] or 0)
  end
  needed.tool_calls = math.max(needed.tool_calls or 0, tool_calls_of(run))
  run.needed = needed
end

function operations.release(op)
  local record = read_record(op.call)
  if record and not op.charged_to and record.ticket then
    -- The reservation arrived after the sidecar looked for it.
    return {state = record.state, still_open = true}
  elseif record and not record.ticket then
    return {state = record.state, repeated = true}
  elseif record then
    local accounts = load_charged(op)
    local returned = ONE_REQUEST
    if record.state == 'charged' then
      returned = record.amounts
      count(tally(TOOL_TALLY, op.charged_to.series), 'refunds')
      audit(op.charged_to.trails, {event = 'refund', subject = op.charged_to.subject, amounts = returned})
    else
      take_back(op, record, accounts)
      if op.sent then
        returned = NONE
        count(tally(USAGE_TALLY, op.charged_to.series), 'model_requests', record.state == 'held' and 1 or 0)
        audit(op.charged_to.trails, {event = 'rejected', subject = op.charged_to.subject})
      end
    end
    for _, account in ipairs(accounts) do
      if account.service then -- only a run has one
        note_needed(account, returned)
      end
      add_amounts(account.spent, returned, -1)
    end
  end
  -- This is written for an unknown call too, whose reservation may yet arrive and must then fail.
  write_record(op.call, {state = 'released'}, REPEAT_WINDOW_MS)
  return {state = 'released'}
end
