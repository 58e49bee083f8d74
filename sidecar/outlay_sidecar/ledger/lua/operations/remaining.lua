-- remaining: what the enforced budgets of `plan` have left, by measure, and the tool budget.
-- It writes nothing, so it neither creates a scope nor resumes one that has ended.

-- A copy of what the caps depend on, since the batch's other operations share the account itself.
local function peek_account(target)
  local stored = read_field(target.key, target.field) or new_account()
  return {
    spent = stored.spent, held = stored.held, granted = stored.granted, started_ms = stored.started_ms,
    limits = tighten(tighten(nil, stored.limits or NONE), target.limits or NONE),
  }
end

local function peek_accounts(plan)
  require_fresh(plan)
  local accounts = {}
  for index, target in ipairs(plan.targets) do
    accounts[index] = peek_account(target)
  end
  return accounts
end

function operations.remaining(op)
  local accounts, room = peek_accounts(op.plan), nil
  for _, measure in ipairs(MEASURES) do
    local cap = tightest(op.plan, accounts, measure)
    room = cap and tighten(room, {[measure] = cap.remaining}) or room
  end
  return {room = room, tools = tool_budget(op.plan, accounts)}
end
