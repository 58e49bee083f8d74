-- A tally is a hash of totals for metrics. They are kept here so that they outlast pods, and are
-- not multiplied by replicas. `telemetry/ledger_metrics.py` turns them into metrics.
--
-- Each field is one series, named by its label values joined with tabs, the service first. In its
-- totals, `first_ms` and `last_ms...` are times, `cap:...` are the latest caps, and the rest only rise.

-- Agents choose the labels, so their number must be bounded. Past MAX_DETAILED, a new series has
-- its model or tool replaced by `other`, which leaves room for more services. Past MAX_SERIES, its
-- service is replaced too. The labels that remain have only a few values.
local MAX_DETAILED, MAX_SERIES = 400, 500

local function without_detail(key, series)
  local detail = key == USAGE_TALLY and '\t.*' or key == TOOL_TALLY and '\t[^\t]*$'
  return detail and series:gsub(detail, function(labels)
    return (labels:gsub('\t[^\t]*', '\tother'))
  end) or series
end

-- The field that notes when idle series were last dropped. No series has this many tabs.
local SWEPT = '\t\t\t\t\tswept'

-- Makes room by dropping series that have been idle for the whole retention period.
local function drop_idle(key)
  local swept = read_field(key, SWEPT)
  if swept and now - swept.last_ms < HOUR_MS then
    return
  end
  write_field(key, SWEPT, {last_ms = now})
  local stored = call('HGETALL', key)
  for index = 1, #stored, 2 do
    local series = stored[index]
    if not fields[key][series] and now - decode(stored[index + 1]).last_ms > settings.retention_ms then
      call('HDEL', key, series)
    end
  end
end

-- The name to count a new series under, given how full its tally is.
local function with_room(key, series)
  if call('HLEN', key) >= MAX_DETAILED then
    drop_idle(key)
  end
  local size = call('HLEN', key)
  if size >= MAX_DETAILED then
    series = without_detail(key, series)
  end
  if size >= MAX_SERIES and not read_field(key, series) then
    series = series:gsub('^[^\t]*', 'other')
  end
  return series
end

-- The totals of a series, for the caller to add to.
local function tally(key, series)
  local totals = read_field(key, series)
  if not totals then
    series = with_room(key, series)
    totals = read_field(key, series)
  end
  if not totals then
    totals = {first_ms = now, last_ms = now}
    call('HSET', key, series, encode(totals))
  end
  totals.last_ms = now
  write_field(key, series, totals)
  return totals
end

-- These are rare, and their alerts fire on how recent the last one was, so that time is kept too.
local TIMED = {overruns = 'last_ms:overruns', lost = 'last_ms:lost'}

local function count(totals, name, amount)
  totals[name] = (totals[name] or 0) + (amount or 1)
  if TIMED[name] then
    totals[TIMED[name]] = now
  end
end

local BUCKET_STEPS = {1, 1.5, 2, 3, 4, 5, 7, 10}

-- The upper bound of the histogram bucket that an amount falls in.
local function bucket_of(amount)
  if amount <= 10 then
    return amount
  end
  local scale = 1
  while amount > scale * 10 do
    scale = scale * 10
  end
  for _, step in ipairs(BUCKET_STEPS) do
    if amount <= step * scale then
      return step * scale
    end
  end
end

-- Counts a finished run by status, and its usage in a histogram per measure.
local function tally_run(run, status)
  local totals = tally(RUN_TALLY, run.service)
  count(totals, status)
  for _, measure in ipairs(MEASURES) do
    local used = measure == 'wall_ms' and run.ended_ms - run.started_ms or run.spent[measure] or 0
    count(totals, string.format('bucket:%s:%.0f', measure, bucket_of(used)))
    count(totals, 'sum:' .. measure, used)
    totals['cap:' .. measure] = (run.caps or NONE)[measure]
  end
end
