"""Pages through finished runs, for calibration.

Each shard is read from its latest run backwards. A run that is resumed meanwhile moves to the
front, so it is not read twice, and new runs cannot keep a reader from finishing.
"""

from typing import NamedTuple

from outlay_sidecar.ledger.reads import Reader
from outlay_sidecar.ledger.records import MEASURES, Account
from outlay_sidecar.schema.history import NO_CAP_WOULD_DO, History, PastRun
from outlay_sidecar.schema.messages import Rejected

PAGE = 2_000
# No decision is made while runs are being read, so a page is read a few runs at a time.
RUNS_AT_ONCE = 125

_END_OF_TIME_MS = 2**53
_ZEROS = (0,) * len(MEASURES)

_Index = list[tuple[str, int]]  # the ids of runs, and when each was last active


class _Cursor(NamedTuple):
    shard: int
    active_ms: int = _END_OF_TIME_MS
    skip: int = 0  # how many runs of that same millisecond have been read


async def read_history(reader: Reader, since_ms: int, cursor: str | None) -> History:
    at = _Cursor(*map(int, cursor.split(":"))) if cursor else _Cursor(0)
    if at.shard >= len(reader.shards):
        raise Rejected("invalid", "That is not a cursor from an earlier page.")
    page = History([], total=await reader.count_runs(since_ms), read=0, cursor=None)
    while at.shard < len(reader.shards):
        if page.read:
            page.cursor = ":".join(map(str, at))
            break
        shard = reader.shards[at.shard]
        index = await reader.run_ids(shard, since_ms, at.active_ms, at.skip, PAGE)
        index, at = _end_page(index, at)
        page.read += len(index)
        for start in range(0, len(index), RUNS_AT_ONCE):
            run_ids = [run_id for run_id, _ in index[start : start + RUNS_AT_ONCE]]
            runs = await reader.run_accounts(shard, run_ids)
            page.runs += filter(None, (_past_run(service, account) for service, account in runs))
    return page


def _end_page(index: _Index, at: _Cursor) -> tuple[_Index, _Cursor]:
    """The runs to put on this page, and where the next page starts.

    A page ends between two milliseconds if it can, since a count to skip goes stale as runs move.
    """
    if len(index) < PAGE:
        return index, _Cursor(at.shard + 1)
    last_ms = index[-1][1]
    if later := [entry for entry in index if entry[1] > last_ms]:
        return later, _Cursor(at.shard, last_ms)
    return index, _Cursor(at.shard, last_ms, PAGE + (at.skip if last_ms == at.active_ms else 0))


def _past_run(service: str, account: Account) -> PastRun | None:
    """None if the run has not finished."""
    status = account.status
    if not account.ended_ms or status == "awaiting_approval":
        return None
    used, peaks = account.spent, account.needed
    needed = used | peaks
    # A count's peak is noted when a call is given back, and the run may have passed it since.
    for measure in ("model_requests", "writes", "destructive"):
        if measure in peaks:
            needed[measure] = max(peaks[measure], used.get(measure, 0))
    if account.unpriced:
        needed["cost_nanos"] = NO_CAP_WOULD_DO
    used["wall_ms"] = account.ended_ms - account.started_ms
    return PastRun(
        service=service,
        # A run that was refused its start, and was then topped up, has ended with no outcome.
        status="failed" if status == "running" else status,
        ended_ms=account.ended_ms,
        used=tuple(map(used.get, MEASURES, _ZEROS)),
        needed=tuple(map(needed.get, MEASURES, _ZEROS)),
        needed_pooled=max(account.tool_calls, peaks.get("tool_calls", 0)),
        stopped_by=account.stopped_by and f"max_{account.stopped_by}",
        upper_bound=account.uncertain > 0 or any(account.held.values()),
        unpriced=account.unpriced > 0,
        encloses=account.wraps,
    )
