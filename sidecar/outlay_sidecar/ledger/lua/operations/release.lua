-- release: gives back a model call that surely cost nothing, or a tool call that had no effect.
--
-- id, call, places, trails, subject, series  as for settle; no places if the call is unknown
-- sent  the provider saw the request, so it still counts as one
--
-- state: released, or the state that the call had already reached

function operations.release(op)
  local record = read_record(op.call)
  if record and not op.places and record.ticket then
    -- The reservation landed after the sidecar looked for it.
    return {state = record.state, ticket = record.ticket}
  elseif record and not record.ticket then
    return {state = record.state, repeated = true}
  elseif record then
    local accounts = revisit_for(op)
    local returned = ONE_REQUEST
    if record.state == 'charged' then
      returned = record.amounts
      count(tally(TOOL_TALLY, op.series), 'refunds')
      audit(op.trails, {event = 'refund', subject = op.subject, amounts = returned})
    else
      withdraw(op, record, accounts)
      if op.sent then
        returned = NONE
        count(tally(USAGE_TALLY, op.series), 'model_requests', record.state == 'held' and 1 or 0)
        audit(op.trails, {event = 'rejected', subject = op.subject})
      end
    end
    for _, account in ipairs(accounts) do
      add_amounts(account.spent, returned, -1)
    end
  end
  -- Written for an unknown call too: its reservation may still be on its way, and must not land.
  write_record(op.call, {state = 'released'}, REPEAT_WINDOW_MS)
  return {state = 'released'}
end
