-- An audit trail is a list of the latest things that happened to a run, a thread or a counter.

local function audit(trails, row)
  row.at = now
  local encoded = encode(row)
  for _, trail in ipairs(trails) do
    local rows = call('RPUSH', trail, encoded)
    if rows == 1 then
      call('PEXPIRE', trail, settings.retention_ms)
    elseif rows > settings.audit_rows then
      call('LTRIM', trail, -settings.audit_rows, -1)
    end
  end
end
