-- claim: gives a tool call its operation key, which was not known when it was charged.
--
-- call        the key of its record
-- charged_to  as it was charged
-- subject, ticket  the same as before, but with the operation key
--
-- state: the state that the call is in

local CLAIM_ROWS = 256

local function replace_subject(trail, before, after)
  for back = 1, CLAIM_ROWS do
    local stored = call('LINDEX', trail, -back)
    if not stored then
      return
    elseif string.find(stored, before, 1, true) then
      local row = decode(stored)
      row.subject = after
      return call('LSET', trail, -back, encode(row))
    end
  end
end

function operations.claim(op)
  local record = read_record(op.call) or {state = 'unknown'}
  if record.state == 'charged' and record.ticket ~= op.ticket then
    record.ticket = op.ticket
    write_record(op.call, record, REFUND_WINDOW_MS)
    for _, trail in ipairs(op.charged_to.trails) do
      replace_subject(trail, op.charged_to.subject, op.subject)
    end
  end
  return {state = record.state}
end
