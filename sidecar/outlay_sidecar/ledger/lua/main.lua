-- Runs a batch of operations in order. Returns msgpack: {now, {one answer per operation}}.

local answers = {}
for index, op in ipairs(decode(ARGV[2])) do
  -- One damaged record must not fail the calls that share its batch.
  local succeeded, answer = pcall(operations[op.op], op)
  answers[index] = succeeded and answer or {error = type(answer) == 'table' and answer.err or answer}
  answers[index].op = op.op -- an empty table would be packed as a list
  if answers[index].repeated then
    -- WAIT covers only a connection's own writes, and the first attempt may not have been copied.
    call('INCR', REPEATS)
  end
end
flush_fields()
return encode({now, answers})
