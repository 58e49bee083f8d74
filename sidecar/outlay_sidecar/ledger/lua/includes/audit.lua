-- An audit trail is a list of the latest things that happened to a run, a thread or a counter.

local function append_row(trail, encoded)
  local rows = call('RPUSH', trail, encoded)
  if rows == 1 then
    call('PEXPIRE', trail, settings.retention_ms)
  elseif rows > settings.audit_rows then
    call('LTRIM', trail, -settings.audit_rows, -1)
  end
end

local function audit(trails, row)
  row.at = now
  local encoded = encode(row)
  for _, trail in ipairs(trails) do
    append_row(trail, encoded)
  end
end

-- How far back a refusal looks for the row that it repeats.
local REPEAT_ROWS = 16

-- A loop may give each try new arguments or a new run, so only an agent's name tells scopes apart.
local function is_repeat(row, earlier, in_agent)
  if row.event ~= earlier.event or row.budget ~= earlier.budget or row.limit ~= earlier.limit
    or row.limit_value ~= earlier.limit_value then
    return false
  elseif row.subject == earlier.subject then
    return true
  end
  local one, other = cjson.decode(row.subject), cjson.decode(earlier.subject)
  return one.model == other.model and one.tool == other.tool and (one.scope == other.scope or not in_agent)
end

-- A refusal that repeats a recent one replaces its row, with a `count` and the time of the first.
-- So a loop cannot push billed calls out of the trail. Returns the count in the last trail.
local function audit_refusal(trails, row, in_agent)
  row.at = now
  for _, trail in ipairs(trails) do
    local rows, replaced = call('LRANGE', trail, -REPEAT_ROWS, -1), nil
    row.count, row.first_at = nil, nil
    for index = #rows, 1, -1 do
      local earlier = decode(rows[index])
      if is_repeat(row, earlier, in_agent) then
        row.count, row.first_at = (earlier.count or 1) + 1, earlier.first_at or earlier.at
        replaced = rows[index]
        break
      end
    end
    if replaced then
      -- The new row goes in first, since a list that is emptied loses its expiry.
      call('RPUSH', trail, encode(row))
      call('LREM', trail, -1, replaced)
    else
      append_row(trail, encode(row))
    end
  end
  return row.count
end
