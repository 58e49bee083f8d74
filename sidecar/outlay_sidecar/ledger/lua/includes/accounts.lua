-- An account is one set of counters: a scope's, or a standing budget's in one window.
-- It is the hash field `field` of `key`; `ledger/records.py` lists what it holds.
-- A target (see `ledger/plans.py`) names an account and the rules that bind it.

local UPKEEP_EVERY_MS = 5000
local MAX_LINKS = 1000

local function new_account()
  return {spent = {cost_nanos = 0}, held = {cost_nanos = 0}, started_ms = now, active_ms = now}
end

local function tighten(limits, tighter)
  for measure, limit in pairs(tighter) do
    limits = limits or {}
    limits[measure] = math.min(limit, limits[measure] or limit)
  end
  return limits
end

-- Not so for a run that was only spent in, or that late work has resumed.
local function is_to_be_closed(run)
  return run.opened and not run.closed_as
end

local function idle_deadline(run)
  return run.active_ms + (is_to_be_closed(run) and DAY_MS or settings.run_idle_ms)
end

local function link(parent, parent_target, key)
  if parent_target.key ~= key and (parent.links or 0) < MAX_LINKS
    and call('HSETNX', parent_target.key, 'link:' .. key, parent_target.field) == 1 then
    parent.links = (parent.links or 0) + 1
  end
end

-- Descriptions, indexes and expiry, which need not be brought up to date on every call.
local function keep_up(account, target)
  local upkeep = cjson.decode(target.upkeep)
  account.kept_up_ms, account.stamp = now, target.stamp
  call('HSET', target.key, 'about:' .. target.field, upkeep.about)
  if upkeep.run_id then
    account.service = upkeep.service
    account.caps = tighten(tighten(nil, upkeep.caps), account.limits or NONE)
    call('ZADD', RUNS, now, upkeep.run_id)
    call('ZADD', OPEN_RUNS, idle_deadline(account), upkeep.run_id)
    call('PEXPIRE', target.key, settings.retention_ms)
    call('PEXPIRE', upkeep.trail, settings.retention_ms)
  elseif upkeep.lasting then
    call('HSET', target.key, 'lasting', 1)
    call('PERSIST', target.key)
  elseif upkeep.thread and call('HEXISTS', target.key, 'lasting') == 0 then
    call('PEXPIRE', target.key, settings.retention_ms)
  elseif upkeep.standing then
    call('ZADD', STANDING, upkeep.resets_ms or '+inf', target.key)
    if upkeep.resets_ms then
      -- One window more, for a change of time zone or a clock that is set back.
      call('PEXPIRE', target.key, 2 * upkeep.resets_ms - upkeep.starts_ms - now)
    end
  end
end

-- Whether a calendar window has begun or ended since the sidecar made the plan.
local function is_stale(plan)
  return plan.until_ms and (now < plan.from_ms or now >= plan.until_ms)
end

-- Loads the accounts of a plan, making those that are new.
-- Returns them, or nil and the answer to give instead.
local function enter(plan, force_upkeep)
  if is_stale(plan) then
    return nil, {failure = 'stale'}
  end
  local accounts, targets = {}, plan.targets
  for index, target in ipairs(targets) do
    local account, parent = read_field(target.key, target.field), accounts[target.parent]
    if not account then
      if parent and targets[target.parent].key == target.key then
        if (parent.children or 0) >= settings.max_width then
          return nil, {failure = 'too_wide'}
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
    if resumed or force_upkeep or account.stamp ~= target.stamp or now - account.kept_up_ms >= UPKEEP_EVERY_MS then
      keep_up(account, target)
    end
    if parent and (account.kept_up_ms == now or parent.kept_up_ms == now) then
      link(parent, targets[target.parent], target.key)
    end
    accounts[index] = account
  end
  return accounts
end

-- Loads the accounts that a call was charged to, as {key, field, end of its window or 0}.
-- Also says whether any has gone missing; that one starts again from what is known.
local function revisit(places)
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
