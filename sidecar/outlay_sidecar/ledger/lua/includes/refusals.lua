-- Records refusals, real and shadow. A refusal changes no balance.

-- How long the answer to a finished message is kept, in case the message is sent again.
local REPEAT_WINDOW_MS = 2 * MINUTE_MS

-- `op.subject` is what the audit trail says about the request: its scope, and model or tool.
local function note_refusal(op, obstacle, event, mode)
  local target = op.plan.targets[obstacle.target]
  local limit = 'max_' .. obstacle.measure
  local totals = tally(
    REFUSAL_TALLY, table.concat({op.plan.service, obstacle.budget or '', target.kind, limit, mode}, '\t'))
  count(totals, 'count')
  obstacle.count = audit_refusal(op.plan.trails, {
    event = event, subject = op.subject, budget = obstacle.budget or target.kind, limit = limit,
    limit_value = obstacle.cap, observed = obstacle.observed,
  }, op.plan.in_agent)
end

local function note_failed_open(plan)
  count(tally(REFUSAL_TALLY, plan.service .. '\t\t\t\tfail_open'), 'count')
end

local function note_shadows(op, found)
  for _, obstacle in ipairs(found.shadows or NONE) do
    note_refusal(op, obstacle, 'would_refuse', 'shadow')
  end
end

-- A refusal stops the scope whose limit it was, and those inside it. A standing budget stops all.
local function mark_stopped(plan, accounts, obstacle)
  local depth = plan.targets[obstacle.target].depth or 0
  for index, target in ipairs(plan.targets) do
    if target.depth and target.depth >= depth then
      accounts[index].stopped_by = obstacle.measure
    end
  end
end

local function refuse(op, accounts, verdict, obstacle)
  if verdict == 'exhausted' then
    mark_stopped(op.plan, accounts, obstacle)
    note_refusal(op, obstacle, 'refused', 'enforce')
  else
    note_refusal(op, obstacle, verdict == 'busy' and 'refused' or verdict, verdict)
  end
  count_in_launches(op.plan.launches, 'refusals')
  local answer = {
    verdict = verdict, obstacle = obstacle, tools = tool_budget(op.plan, accounts),
    pause_ms = pause_after(op.plan, accounts, obstacle),
  }
  if op.call then
    write_record(op.call, {state = 'refused', answer = answer}, REPEAT_WINDOW_MS)
  end
  return answer
end

-- The answer for a message whose id has been seen before.
local function repeat_answer(record)
  if record.state == 'settled' or record.state == 'released' then
    error('finished', 0)
  end
  local answer = record.answer or {verdict = 'granted'}
  answer.ticket, answer.repeated = record.ticket, true
  return answer
end
