"""Pages through finished runs, for calibration.

Each shard is read from its latest run back. A run that is resumed meanwhile moves to the front,
so it is not read twice, and new runs cannot keep a reader from finishing.
"""

from importlib.resources import files
from typing import NamedTuple

from msgspec import Struct, json

from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.keys import ABOUT_PREFIX, OWN_FIELD
from outlay_sidecar.ledger.records import MEASURES, Account
from outlay_sidecar.reports.runs import read_account
from outlay_sidecar.schema.history import NO_CAP_WOULD_DO, History, PastRun
from outlay_sidecar.service.problems import Rejected

# Neither the store nor the event loop can decide anything during a bite, so bites are small.
BITE, PAGE = 125, 2_000

_END_OF_TIME_MS = 2**53
_READ_FIELDS = files(__package__).joinpath("history.lua").read_bytes()
_FIELDS = (ABOUT_PREFIX + OWN_FIELD, OWN_FIELD)
_NOTHING = (0,) * len(MEASURES)

_Index = list[tuple[bytes, float]]  # runs' ids, and when each was last active


class _Named(Struct, gc=False):
    service: str = ""


# The service in an account is a metric's label, which is cut short.
_read_name = json.Decoder(_Named).decode


class _Cursor(NamedTuple):
    shard: int
    active_ms: int = _END_OF_TIME_MS
    skip: int = 0  # runs of that same millisecond that have been read


async def read_history(store: Store, since_ms: int, cursor: str | None) -> History:
    at = _Cursor(*map(int, cursor.split(":"))) if cursor else _Cursor(0)
    if at.shard >= len(store.shards):
        raise Rejected("invalid", "That is not a cursor from an earlier page.")
    counts = await store.read_each("zcount", (s.runs for s in store.shards), since_ms, "+inf")
    page = History([], total=sum(counts), read=0, cursor=None)
    while at.shard < len(store.shards):
        if page.read:
            page.cursor = ":".join(map(str, at))
            break
        shard = store.shards[at.shard]
        async with store.reading() as client:
            index = await client.zrevrangebyscore(
                shard.runs, at.active_ms, since_ms, at.skip, PAGE, withscores=True
            )
        index, at = _cut(index, at)
        page.read += len(index)
        for start in range(0, len(index), BITE):
            keys = [
                shard.scope("run", run_id.decode()) for run_id, _ in index[start : start + BITE]
            ]
            page.runs += await _read_finished(store, keys)
    return page


async def _read_finished(store: Store, keys: list[str]) -> list[PastRun]:
    async with store.reading() as client:
        rows = await client.eval(_READ_FIELDS, len(keys), *keys, *_FIELDS)
    return [
        _past_run(_read_name(about).service, account, account.ended_ms)
        for about, stored in rows
        if about and stored and (account := read_account(stored)).ended_ms and not account.approval
    ]


def _cut(index: _Index, at: _Cursor) -> tuple[_Index, _Cursor]:
    """End between two milliseconds if there are two: a count to skip goes stale as runs move."""
    if len(index) < PAGE:
        return index, _Cursor(at.shard + 1)
    last_ms = int(index[-1][1])
    if later := [entry for entry in index if entry[1] > last_ms]:
        return later, _Cursor(at.shard, last_ms)
    return index, _Cursor(at.shard, last_ms, PAGE + (at.skip if last_ms == at.active_ms else 0))


def _past_run(service: str, account: Account, ended_ms: int) -> PastRun:
    used, peaks = account.spent, account.needed
    needed = used | peaks
    # A count's peak is noted when a call is given back, and the run may have passed it since.
    for measure in ("model_requests", "writes", "destructive"):
        if measure in peaks:
            needed[measure] = max(peaks[measure], used.get(measure, 0))
    if account.unpriced:
        needed["cost_nanos"] = NO_CAP_WOULD_DO
    tool_calls = used.get("writes", 0) + used.get("destructive", 0)
    used["wall_ms"] = ended_ms - account.started_ms
    return PastRun(
        service=service,
        status="budget_exhausted" if account.stopped_by else account.outcome or "failed",
        ended_ms=ended_ms,
        used=tuple(map(used.get, MEASURES, _NOTHING)),
        needed=tuple(map(needed.get, MEASURES, _NOTHING)),
        needed_pooled=max(tool_calls, peaks.get("tool_calls", 0)),
        stopped_by=account.stopped_by and f"max_{account.stopped_by}",
        upper_bound=account.uncertain > 0 or any(account.held.values()),
        unpriced=account.unpriced > 0,
        encloses=account.wraps,
    )
