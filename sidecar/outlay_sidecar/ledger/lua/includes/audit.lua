-- Audit trails: a list per run, holding its latest rows.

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
