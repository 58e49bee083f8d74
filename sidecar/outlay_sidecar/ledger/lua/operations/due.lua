-- due: lists what has run out of time, and drops index entries for records that have expired.
--
-- limit    of each kind
-- notices  also claim the notices to send; they come due again unless marked `notified`

local NOTICE_RETRY_MS = 15000

function operations.due(op)
  local function due_in(index)
    return call('ZRANGEBYSCORE', index, '-inf', now, 'LIMIT', 0, op.limit)
  end
  local notices = op.notices and due_in(NOTICES) or NONE
  for _, id in ipairs(notices) do
    call('ZADD', NOTICES, now + NOTICE_RETRY_MS, id)
  end
  -- A bounded bite, so that a backlog never stalls decisions.
  for index, cutoff in pairs({[RUNS] = now - settings.retention_ms, [STANDING] = now}) do
    local expired = math.min(call('ZCOUNT', index, '-inf', cutoff), 10 * op.limit)
    if expired > 0 then
      call('ZREMRANGEBYRANK', index, 0, expired - 1)
    end
  end
  return {due = {holds = due_in(LEASES), runs = due_in(OPEN_RUNS), approvals = due_in(PENDING), notices = notices}}
end

-- clock: does nothing; every batch reports the time.
function operations.clock()
  return {}
end
