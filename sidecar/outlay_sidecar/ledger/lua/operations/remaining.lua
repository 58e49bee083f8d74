-- remaining: what the enforced budgets of `plan` have left, by measure, and the tool budget.

function operations.remaining(op)
  local accounts, failure = enter(op.plan)
  if not accounts then
    return failure
  end
  local room
  for _, measure in ipairs(RUN_MEASURES) do
    local cap = tightest(op.plan, accounts, measure)
    room = cap and tighten(room, {[measure] = cap.remaining}) or room
  end
  return {verdict = 'granted', room = room, tools = tool_budget(op.plan, accounts)}
end
