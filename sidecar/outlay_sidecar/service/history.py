"""Pages through finished runs, for calibration."""

from outlay_sidecar.ledger.keys import OWN_FIELD
from outlay_sidecar.ledger.records import MEASURES, Account
from outlay_sidecar.ledger.store import Store
from outlay_sidecar.service.problems import Rejected
from outlay_sidecar.service.runs import read_account, status_of
from outlay_sidecar.views import History, PastRun

_PAGE = 500


async def read_history(store: Store, since_ms: int, cursor: str | None) -> History:
    """A cursor is the shard, the score to go on from, and how many at that score were read."""
    try:
        number, score, skip = map(int, cursor.split(":")) if cursor else (0, since_ms, 0)
        shard = store.shards[number]
    except (ValueError, IndexError):
        raise Rejected("invalid", "That is not a cursor from an earlier page.") from None
    counts = await store.read_each("zcount", (s.runs for s in store.shards), since_ms, "+inf")
    async with store.reading() as client:
        page = await client.zrangebyscore(shard.runs, score, "+inf", skip, _PAGE, withscores=True)
    keys = (shard.scope("run", run_id.decode()) for run_id, _ in page)
    accounts = map(read_account, filter(None, await store.read_each("hget", keys, OWN_FIELD)))

    following = None
    if len(page) == _PAGE:
        last = int(page[-1][1])
        at_last = sum(active_ms == last for _, active_ms in page)
        following = f"{number}:{last}:{at_last + (skip if last == score else 0)}"
    elif number + 1 < len(store.shards):
        following = f"{number + 1}:{since_ms}:0"
    runs = [_past_run(a, a.ended_ms) for a in accounts if a.ended_ms and not a.wraps]
    return History(runs, total=sum(counts), read=len(page), cursor=following)


def _past_run(account: Account, ended_ms: int) -> PastRun:
    used = account.spent | {"wall_ms": ended_ms - account.started_ms}
    needed = used | account.needed
    return PastRun(
        service=account.service,
        status=status_of(account),
        ended_ms=ended_ms,
        used=[used.get(measure, 0) for measure in MEASURES],
        needed=[needed.get(measure, 0) for measure in MEASURES],
        stopped_by=account.stopped_by and f"max_{account.stopped_by}",
    )
