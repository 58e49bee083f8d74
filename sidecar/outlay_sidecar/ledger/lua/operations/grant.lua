-- grant: raises the caps on some accounts, once for each `call` key.
--
-- places   the accounts, all of one key: see `load_places`
-- plan     for a standing budget of the policy, whose account may have to be created first
-- trail    where to record it
-- amounts  by measure
-- subject  who and why

function operations.grant(op)
  if read_record(op.call) then
    return {repeated = true}
  end
  if op.plan then
    load_for_plan(op.plan)
  end
  for _, account in ipairs((load_places(op.places))) do
    raise_caps(account, op.amounts)
  end
  audit({op.trail}, {event = 'grant', subject = op.subject, amounts = op.amounts})
  -- The trail says who granted it and why, so it is kept for as long as the account.
  local left_ms = call('PTTL', op.places[1][1])
  if left_ms > 0 then
    call('PEXPIRE', op.trail, left_ms)
  else
    call('PERSIST', op.trail)
  end
  write_record(op.call, {state = 'granted'}, DAY_MS)
end
