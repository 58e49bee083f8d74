-- Works out how long a refused caller should pause, so that a loop which swallows refusals is slow.
--
-- An account's `streak` is {count, until_ms}: its refusals in quick succession, and when the last
-- one's pause ends. A model call that is granted ends the streak.

local FIRST_PAUSE_MS, PAUSE_GROWTH, LONGEST_PAUSE_MS = 20, 1.5, 1000

-- A streak has `free` refusals with no pause, and ends after `gap_ms` with no refusal.
local OF_CALLER = {free = 10, gap_ms = 1000}
-- A loop may open a fresh scope each time, so the account whose limit refuses it has a streak too.
-- Separate callers share that one. Only a loop waits out each pause before it asks again, so a
-- refusal that comes during a pause takes the streak back to the shortest one.
local OF_LIMIT = {free = 50, gap_ms = 100, shared = true}

local function lengthen_streak(account, kind)
  local streak = account.streak
  if not streak or now > streak.until_ms + kind.gap_ms then
    streak = {count = 0}
  elseif kind.shared and now < streak.until_ms then
    streak.count = math.min(streak.count, kind.free)
  end
  streak.count = streak.count + 1
  local pause_ms = 0
  if streak.count > kind.free then
    local growth = PAUSE_GROWTH ^ (streak.count - kind.free - 1)
    pause_ms = math.floor(math.min(FIRST_PAUSE_MS * growth, LONGEST_PAUSE_MS))
  end
  streak.until_ms, account.streak = now + pause_ms, streak
  return pause_ms
end

-- Returns nil if there is to be no pause.
local function pause_after(plan, accounts, obstacle)
  local caller
  for index, target in ipairs(plan.targets) do
    if target.depth and (not caller or target.depth > plan.targets[caller].depth) then
      caller = index
    end
  end
  local pause_ms = caller and lengthen_streak(accounts[caller], OF_CALLER) or 0
  if obstacle.target ~= caller then
    pause_ms = math.max(pause_ms, lengthen_streak(accounts[obstacle.target], OF_LIMIT))
  end
  return pause_ms > 0 and pause_ms or nil
end
