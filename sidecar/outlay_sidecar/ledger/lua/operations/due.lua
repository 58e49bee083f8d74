-- due: lists what has run out of time, and drops index entries for records that have expired.
--
-- limit       the most to list of each kind
-- run_prefix  what comes before a run's id in its key
-- notices     also claim the webhook's notices; each comes due again until `mark_notified`

local NOTICE_RETRY_MS = 15000

-- A run is unlisted only once its record has gone. Its age is not enough, since it may come from a
-- sidecar whose policy keeps runs for longer.
local function unlist_expired_runs(prefix, limit)
  for _, id in ipairs(call('ZRANGEBYSCORE', RUNS, '-inf', now - settings.retention_ms, 'LIMIT', 0, limit)) do
    if call('EXISTS', prefix .. id) == 1 then
      return
    end
    call('ZREM', RUNS, id)
  end
end

function operations.due(op)
  local function due_in(index)
    return call('ZRANGEBYSCORE', index, '-inf', now, 'LIMIT', 0, op.limit)
  end
  local notices = op.notices and due_in(NOTICES) or NONE
  for _, id in ipairs(notices) do
    call('ZADD', NOTICES, now + NOTICE_RETRY_MS, id)
  end
  -- Only so many are dropped at a time, so that a backlog never stalls decisions.
  unlist_expired_runs(op.run_prefix, 10 * op.limit)
  local ended = math.min(call('ZCOUNT', STANDING, '-inf', now), 10 * op.limit)
  if ended > 0 then
    call('ZREMRANGEBYRANK', STANDING, 0, ended - 1)
  end
  return {holds = due_in(LEASES), runs = due_in(OPEN_RUNS), approvals = due_in(PENDING), notices = notices}
end

-- clock: does nothing; every batch reports the time.
function operations.clock()
end
