-- charge: spends one turn, write or destructive call with no hold, in every account or in none.
--
-- call, plan, subject, ticket, already_sent  as for reserve
-- measure  turns, writes or destructive
-- series   what the tallies call the tool
-- if_room  if it does not fit, say so and record nothing
-- needs    refuse it unless this many would fit (default: 1)
-- past_cap count it whatever the caps say; unlike `already_sent`, this is not failing open
--
-- verdict: granted or exhausted

local REFUND_WINDOW_MS = 6 * HOUR_MS

-- Returns the refusal, or else nil and what `find_obstacles` found.
local function spend_one(op, accounts, measure)
  local one, needed = {[measure] = 1}, {[measure] = op.needs or 1}
  local must_count = op.already_sent or op.past_cap
  local found = must_count and NONE or find_obstacles(op.plan, accounts, {measure}, needed, needed, NONE)
  if found.exhausted and op.if_room then
    return {verdict = 'exhausted', obstacle = found.exhausted, tools = tool_budget(op.plan, accounts), unrecorded = true}
  elseif found.exhausted then
    return refuse(op, accounts, 'exhausted', found.exhausted)
  end
  if op.needs and found.shadows then
    found = find_obstacles(op.plan, accounts, {measure}, one, one, NONE)
  end
  note_shadows(op, found)
  for index, account in ipairs(accounts) do
    if binds(op.plan.targets[index], measure) then
      add_amounts(account.spent, one, 1)
    end
  end
  return nil, found
end

function operations.charge(op)
  local record = read_record(op.call)
  if record then
    return repeat_answer(record)
  end
  local accounts = load_for_plan(op.plan)
  local refusal, found = spend_one(op, accounts, op.measure)
  if op.series and not (refusal and refusal.unrecorded) then
    count(tally(TOOL_TALLY, op.series), refusal and 'refused' or 'calls')
  end
  if refusal then
    return refusal
  end
  if op.already_sent then
    note_failed_open(op.plan)
  end

  local amounts = {[op.measure] = 1}
  local answer = {verdict = 'granted', tools = tool_budget(op.plan, accounts)}
  audit(op.plan.trails, {event = op.series and 'tool_call' or 'turn', subject = op.subject, amounts = amounts})
  write_record(
    op.call, {state = 'charged', amounts = amounts, ticket = op.ticket, answer = answer},
    op.ticket and REFUND_WINDOW_MS or REPEAT_WINDOW_MS)
  answer.shadows = found.shadows
  return answer
end
