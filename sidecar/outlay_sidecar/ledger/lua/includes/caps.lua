-- Finds the caps on a measure, and checks a request against them.

local function visit_rule(visit, index, account, name, limits, shadow, measure)
  -- Where a budget sets no destructive cap, those calls count against its cap on writes.
  local pooled = not limits.destructive
  if measure == 'destructive' and pooled then
    measure = 'writes'
  end
  local cap = limits[measure]
  if not cap then
    return
  end
  local spent = account.spent[measure] or 0
  if measure == 'wall_ms' then
    spent = now - account.started_ms
  elseif measure == 'writes' and pooled then
    spent = tool_calls_of(account)
  end
  cap = cap + ((account.granted or NONE)[measure] or 0)
  visit(index, name, shadow, measure, cap, spent, account.held[measure] or 0)
end

-- Turns and wall time bind only the caller's own thread and run.
local function binds(target, measure)
  return not ((measure == 'turns' and not target.turns) or (measure == 'wall_ms' and not target.clock))
end

-- Calls visit(target index, budget name, shadow, measure, cap, spent, held), outermost first.
-- A scope's own limits have no budget name.
local function each_cap(plan, accounts, measure, visit)
  local targets = plan.targets
  for index = 1, #targets do
    local target, account = targets[index], accounts[index]
    if account.limits and binds(target, measure) then
      visit_rule(visit, index, account, nil, account.limits, nil, measure)
    end
    local rules = target.rules or NONE
    for position = 1, #rules do
      local rule = rules[position]
      if (rule.limits[measure] or measure == 'destructive') and binds(target, measure) then
        visit_rule(visit, index, account, rule.name, rule.limits, rule.shadow, measure)
      end
    end
  end
end

-- `most` is what the request asks for, `least` what it could make do with, and `unenforceable` the
-- set of measures that cannot be bounded. Returns a table of the obstacles that it finds:
--   unenforceable  the first cap on such a measure
--   exhausted      the first cap that not even `least` fits under
--   tight          a cap that `least` fits under and `most` does not; `room` has what would fit
--   busy           the first cap that `most` would fit under, but for the holds of other calls
--   shadows        every shadow cap that would have refused the request
local function find_obstacles(plan, accounts, measures, most, least, unenforceable)
  local found = {}
  local wanted, needed
  local function visit(index, budget, shadow, measure, cap, spent, held)
    if spent + held + wanted <= cap and not unenforceable[measure] then
      return
    end
    local obstacle = {
      target = index, budget = budget, measure = measure, cap = cap, spent = spent, held = held,
      observed = spent + needed, upper_bound = (accounts[index].uncertain or 0) > 0,
      granted = (accounts[index].granted or NONE)[measure],
    }
    if shadow then
      if obstacle.observed > cap or unenforceable[measure] then
        found.shadows = found.shadows or {}
        table.insert(found.shadows, obstacle)
      end
    elseif unenforceable[measure] then
      found.unenforceable = found.unenforceable or obstacle
    elseif obstacle.observed > cap then
      found.exhausted = found.exhausted or obstacle
    elseif spent + wanted > cap then
      obstacle.observed = spent + wanted
      if not (found.room and found.room[measure]) or cap - spent < found.room[measure] then
        found.room = tighten(found.room, {[measure] = cap - spent})
        found.tight = obstacle
      end
    else
      obstacle.observed = spent + held + wanted
      found.busy = found.busy or obstacle
    end
  end
  for _, measure in ipairs(measures) do
    wanted, needed = most[measure] or 0, least[measure] or 0
    each_cap(plan, accounts, measure, visit)
  end
  return found
end

-- The enforced cap on a measure that has least left, as {cap, used, remaining}.
local function tightest(plan, accounts, measure)
  local best
  each_cap(plan, accounts, measure, function(_, _, shadow, _, cap, spent, held)
    local remaining = math.max(cap - spent - held, 0)
    if not shadow and (not best or remaining < best.remaining) then
      best = {cap = cap, used = spent, remaining = remaining}
    end
  end)
  return best
end

local function tool_budget(plan, accounts)
  local write, destructive = tightest(plan, accounts, 'writes'), tightest(plan, accounts, 'destructive')
  return (write or destructive) and {write = write, destructive = destructive}
end
