-- Totals for metrics. They live here so that they outlast pods and do not multiply with replicas.
-- A series is its label values joined by tabs. Every number but a `last_ms` or a cap only rises.

local MAX_SERIES = 500

local function tally(key, series)
  local totals = read_field(key, series)
  if not totals then
    if call('HLEN', key) >= MAX_SERIES then
      series = 'other'
      totals = read_field(key, series)
    end
    if not totals then
      totals = {}
      call('HSET', key, series, encode(totals))
    end
  end
  write_field(key, series, totals)
  return totals
end

local function count(totals, name, amount)
  totals[name] = (totals[name] or 0) + (amount or 1)
end

local BUCKET_STEPS = {1, 1.5, 2, 3, 4, 5, 7, 10}

local function bucket_of(amount)
  if amount <= 5 then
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

local RUN_MEASURES = {
  'model_requests', 'turns', 'input_tokens', 'output_tokens', 'cost_nanos', 'writes',
  'destructive', 'wall_ms',
}

-- Counts a finished run by status, and its usage in a histogram per measure.
local function tally_run(run, status)
  local totals = tally(RUN_TALLY, run.service)
  count(totals, status)
  for _, measure in ipairs(RUN_MEASURES) do
    local used = measure == 'wall_ms' and run.ended_ms - run.started_ms or run.spent[measure] or 0
    count(totals, string.format('bucket:%s:%.0f', measure, bucket_of(used)))
    count(totals, 'sum:' .. measure, used)
    totals['cap:' .. measure] = (run.caps or NONE)[measure]
  end
end
