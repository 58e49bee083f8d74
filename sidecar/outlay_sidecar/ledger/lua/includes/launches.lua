-- A launch is one use of `outlay run`. Its record has what that command tells its user, whichever
-- process was refused and whichever sidecar decided. It is written only when there is something
-- to tell, and has:
--   refusals, waits  counts
--   first            the first refusal: its `outcome` and `message`
--   stops            the limits that have stopped the run as a whole: see `watch.lua`
--   asking           how many requests for more tool calls are waiting for a person
--   answered_ms      when the last of those ended

local function change_launches(keys, change)
  for _, key in ipairs(keys or NONE) do
    local launch = read_record(key) or {}
    change(launch)
    write_record(key, launch, settings.retention_ms)
  end
end

local function count_in_launches(keys, name)
  change_launches(keys, function(launch)
    count(launch, name)
  end)
end
