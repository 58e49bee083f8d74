-- settle: turns a hold into spend, in the accounts and windows that granted it.
--
-- id, call        the call's id, and the key of its record
-- charged_to      see ChargedTo in `ledger/records.py`; without it, the state is only reported
-- bill            what it used; without it, the hold is charged as an upper bound, and one later
--                 settlement or release may correct that
-- needed          the least that the call had to be able to hold, for calibration
-- overrun         the bill is above a bound
-- unpriced        its cost is not known
-- cut             Outlay's output limit cut the reply: see Cut in `ledger/records.py`
-- if_due          only if its lease has run out
--
-- state: held (not due), upper_bound, settled, released, unknown

-- Takes back what the call holds, or what it was charged as an upper bound.
local function take_back(op, record, accounts)
  if record.state == 'held' then
    call('ZREM', LEASES, op.id)
    for _, account in ipairs(accounts) do
      add_amounts(account.held, record.amounts, -1)
    end
    return
  end
  for _, account in ipairs(accounts) do
    add_amounts(account.spent, record.amounts, -1)
    account.uncertain = math.max((account.uncertain or 0) - 1, 0)
  end
  local totals = tally(USAGE_TALLY, op.charged_to.series)
  for measure, amount in pairs(record.amounts) do
    count(totals, 'returned:' .. measure, amount)
  end
end

local function load_charged(op)
  local accounts, lost = load_places(op.charged_to.places)
  if lost then
    count(tally(USAGE_TALLY, op.charged_to.series), 'lost')
    audit(op.charged_to.trails, {event = 'lost', subject = op.charged_to.subject})
  end
  return accounts, lost
end

local function note_cut(op, accounts)
  for index, depth in ipairs(op.cut.depths) do
    if depth >= op.cut.start then
      accounts[index].stopped_by = op.cut.measure
    end
  end
  count(tally(REFUSAL_TALLY, op.cut.series), 'count')
  count_in_launches(op.cut.launches, 'refusals')
end

local function lease_is_due(id)
  local lease = call('ZSCORE', LEASES, id)
  return lease and tonumber(lease) <= now
end

function operations.settle(op)
  local record = read_record(op.call)
  if not record then
    call('ZREM', LEASES, op.id)
    return {state = 'unknown'}
  end
  local correcting = record.state == 'upper_bound' and op.bill
  local is_open = op.charged_to and (record.state == 'held' or correcting)
  if not is_open or (op.if_due and not lease_is_due(op.id)) then
    return {state = record.state, amounts = record.amounts, repeated = true}
  end

  local accounts, lost = load_charged(op)
  local charge, totals = op.bill or record.amounts, tally(USAGE_TALLY, op.charged_to.series)
  take_back(op, record, accounts)
  for _, account in ipairs(accounts) do
    if account.needed then
      for measure, amount in pairs(op.needed or charge) do
        account.needed[measure] = math.max(account.needed[measure] or 0, (account.spent[measure] or 0) + amount)
      end
    end
    add_amounts(account.spent, charge, 1)
    if not op.bill then
      count(account, 'uncertain')
    end
    if op.unpriced and not correcting then
      count(account, 'unpriced')
    end
  end

  add_amounts(totals, charge, 1)
  if not correcting then
    count(totals, 'model_requests')
    count(totals, 'upper_bounds', op.bill and 0 or 1)
    count(totals, 'unpriced', op.unpriced and 1 or 0)
  end
  audit(op.charged_to.trails, {
    event = correcting and 'corrected' or op.if_due and 'expired' or 'model_call',
    subject = op.charged_to.subject, amounts = charge, upper_bound = not op.bill or nil, cut_short = op.cut and true,
  })
  if op.overrun then
    count(totals, 'overruns')
    audit(op.charged_to.trails, {event = 'overrun', subject = op.charged_to.subject, amounts = record.amounts})
  end
  if op.cut then
    note_cut(op, accounts)
  end

  if op.bill then
    write_record(op.call, {state = 'settled', amounts = charge}, REPEAT_WINDOW_MS)
    return {state = 'settled', amounts = charge, lost = lost}
  end
  record.state = 'upper_bound'
  write_record(op.call, record, math.min(7 * DAY_MS, settings.retention_ms))
  return {state = 'upper_bound', amounts = charge, lost = lost}
end
