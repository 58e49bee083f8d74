-- renew: extends the lease of the hold `id`.
--
-- state: held, or unknown if it is no longer held

function operations.renew(op)
  if not call('ZSCORE', LEASES, op.id) then
    return {state = 'unknown'}
  end
  call('ZADD', LEASES, now + settings.lease_ms, op.id)
  return {state = 'held'}
end
