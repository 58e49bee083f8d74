-- grant: raises the caps on some accounts, once per `call` key.
--
-- places   the accounts, as {key, field} pairs
-- trails   where to record it
-- amounts  by measure
-- subject  who and why

function operations.grant(op)
  if read_record(op.call) then
    return {repeated = true}
  end
  for _, account in ipairs((revisit(op.places))) do
    raise_caps(account, op.amounts)
  end
  audit(op.trails, {event = 'grant', subject = op.subject, amounts = op.amounts})
  write_record(op.call, {state = 'granted'}, DAY_MS)
  return {}
end
