-- An account is one set of counts: a scope's, or a standing budget's in one window. It is one field
-- of a hash. A target (see `ledger/plans.py`) names an account and the rules that bind it.
--
-- `ledger/records.py` lists the fields that the sidecar reads. Only the Lua uses these:
--   kept_up_ms, stamp  when its metadata was last refreshed, and under which rules
--   children, links    how many agents, and how many nested runs and threads, are under it
--   opened             the run has taken its first turn
--   closed_as          how it had ended, before late work resumed it
--   service, caps      what the run is tallied under, and `tallied` once that is done
--   approvals, unheard how often the run has asked for more, and an answer that it has not heard
--   streak             its recent refusals: see `pauses.lua`

local REFRESH_EVERY_MS = 5000
local MAX_LINKS = 1000

local function new_account()
  return {spent = {cost_nanos = 0}, held = {cost_nanos = 0}, started_ms = now, active_ms = now}
end

local function tool_calls_of(account)
  return (account.spent.writes or 0) + (account.spent.destructive or 0)
end

-- Lowers each of `limits` to the one in `tighter`. Returns them, in a new table if they were nil.
local function tighten(limits, tighter)
  for measure, limit in pairs(tighter) do
    limits = limits or {}
    limits[measure] = math.min(limit, limits[measure] or limit)
  end
  return limits
end

-- Whether someone opened the run and has yet to close it. Nobody will close a run that was only
-- spent in, or that late work resumed after it was closed.
local function expects_close(run)
  return run.opened and not run.closed_as
end

local function idle_deadline(run)
  return run.active_ms + (expects_close(run) and DAY_MS or settings.run_idle_ms)
end

-- Records a run or thread in the hash of the scope around it, so that its tree can be read.
local function link(parent, parent_target, key)
  if parent_target.key ~= key and (parent.links or 0) < MAX_LINKS
    and call('HSETNX', parent_target.key, 'link:' .. key, parent_target.field) == 1 then
    parent.links = (parent.links or 0) + 1
  end
end

-- Updates an account's description, its index entries and its expiry. That is too slow to do for
-- every call, and need not be.
local function refresh_metadata(account, target)
  local metadata = cjson.decode(target.upkeep)
  account.kept_up_ms, account.stamp = now, target.stamp
  call('HSET', target.key, 'about:' .. target.field, metadata.about)
  if metadata.run_id then
    account.service = metadata.service
    account.caps = tighten(tighten(nil, metadata.caps), account.limits or NONE)
    call('ZADD', RUNS, now, metadata.run_id)
    call('ZADD', OPEN_RUNS, idle_deadline(account), metadata.run_id)
    call('PEXPIRE', target.key, settings.retention_ms)
    call('PEXPIRE', metadata.trail, settings.retention_ms)
  elseif metadata.lasting then
    call('HSET', target.key, 'lasting', 1)
    call('PERSIST', target.key)
  elseif metadata.thread and call('HEXISTS', target.key, 'lasting') == 0 then
    call('PEXPIRE', target.key, settings.retention_ms)
  elseif metadata.standing then
    call('ZADD', STANDING, metadata.resets_ms or '+inf', target.key)
    if metadata.resets_ms then
      -- It is kept for one more window, in case the time zone changes or the clock is set back.
      call('PEXPIRE', target.key, 2 * metadata.resets_ms - metadata.starts_ms - now)
    end
  end
end

-- Fails the operation if a calendar window has begun or ended since the sidecar made the plan.
local function require_fresh(plan)
  if plan.until_ms and (now < plan.from_ms or now >= plan.until_ms) then
    error('stale', 0)
  end
end

-- Loads the accounts of a plan in order to change them. It creates those that are new, and resumes
-- those that had ended.
local function load_for_plan(plan, force_refresh)
  require_fresh(plan)
  local accounts, targets = {}, plan.targets
  for index, target in ipairs(targets) do
    local account, parent = read_field(target.key, target.field), accounts[target.parent]
    if not account then
      if parent and targets[target.parent].key == target.key then
        if (parent.children or 0) >= settings.max_width then
          error('too_wide', 0)
        end
        parent.children = (parent.children or 0) + 1
      end
      account = new_account()
    end
    local resumed = account.ended_ms
    if resumed then
      account.closed_as = account.outcome
      account.ended_ms, account.outcome, account.stopped_by, account.connected = nil, nil, nil, nil
    end
    if target.limits then
      account.limits = tighten(account.limits, target.limits)
    end
    account.wraps = account.wraps or target.wraps
    account.active_ms = now
    write_field(target.key, target.field, account)
    if resumed or force_refresh or account.stamp ~= target.stamp or now - account.kept_up_ms >= REFRESH_EVERY_MS then
      refresh_metadata(account, target)
    end
    if parent and (account.kept_up_ms == now or parent.kept_up_ms == now) then
      link(parent, targets[target.parent], target.key)
    end
    accounts[index] = account
  end
  return accounts
end

-- Loads accounts by their places, each of which is {key, field, end of its window or 0}.
-- Also returns whether any had gone missing. Such an account starts again from zero.
local function load_places(places)
  local accounts, lost = {}, nil
  for index, place in ipairs(places) do
    local account = read_field(place[1], place[2])
    if account or place[3] == 0 or now < place[3] then
      if not account then
        account, lost = new_account(), true
      end
      account.active_ms = now
      write_field(place[1], place[2], account)
    end
    -- A window that has passed and expired is not stored again.
    accounts[index] = account or new_account()
  end
  return accounts, lost
end

local function raise_caps(account, amounts)
  account.granted = account.granted or {}
  add_amounts(account.granted, amounts, 1)
  account.stopped_by = nil
end
