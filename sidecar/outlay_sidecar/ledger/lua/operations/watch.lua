-- note_refused: gives launches the words of a refusal, which the sidecar writes after the decision.
--
-- launches  the keys of their records
-- first     the refusal's `outcome` and `message`
-- stop      see Stop in `ledger/records.py`

-- A top-up, a new window or a change of rules may each have made room.
local function is_lifted(stop)
  local owner = read_field(stop.key, stop.field)
  return not owner or owner.stamp ~= stop.stamp or now >= (stop.resets_ms or math.huge)
    or ((owner.granted or NONE)[stop.measure] or 0) > stop.granted
end

function operations.note_refused(op)
  change_launches(op.launches, function(launch)
    launch.first = launch.first or op.first
  end)
  local stop = op.stop
  change_launches(stop and stop.launches, function(launch)
    local stops, name = {}, table.concat({stop.key, stop.field, stop.measure}, '\t')
    for earlier_name, earlier in pairs(launch.stops or NONE) do
      stops[earlier_name] = not is_lifted(earlier) and earlier or nil
    end
    stop.since_ms = now
    stops[name] = stops[name] or stop
    launch.stops = stops
  end)
end

-- watch: reads the record of a launch. It writes nothing.
--
-- launch  its key
-- plan    the run's, in the run's own shard
--
-- Answers with `refusals`, `waits`, `first`, and `exhausted_ms` if the run is exhausted.

-- Nothing need have been refused for a run's time to be up.
local function ms_past_wall_time(plan)
  local longest
  each_cap(plan, peek_accounts(plan), 'wall_ms', function(index, _, shadow, _, cap, spent)
    -- A separate account binds only some of the run's calls.
    if not shadow and spent > cap and plan.targets[index].field == 'own' then
      longest = math.max(longest or 0, spent - cap)
    end
  end)
  return longest
end

function operations.watch(op)
  local launch = read_record(op.launch) or NONE
  local exhausted_ms = op.plan and ms_past_wall_time(op.plan)
  for _, stop in pairs(launch.stops or NONE) do
    local since_ms = stop.since_ms
    if stop.measure == 'writes' or stop.measure == 'destructive' then
      -- An approval would lift this one, so the time spent waiting for an answer does not count.
      since_ms = (launch.asking or 0) == 0 and math.max(since_ms, launch.answered_ms or 0)
    end
    if since_ms and not is_lifted(stop) then
      exhausted_ms = math.max(exhausted_ms or 0, now - since_ms)
    end
  end
  return {refusals = launch.refusals, waits = launch.waits, first = launch.first, exhausted_ms = exhausted_ms}
end
