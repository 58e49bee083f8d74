"""What `outlay run` learns of its run: the refusals in it, and whether it is exhausted."""

from contextlib import suppress

from outlay_sidecar.ledger.batches import StoreUnavailable
from outlay_sidecar.ledger.records import Stop
from outlay_sidecar.schema import messages as m
from outlay_sidecar.service.core import Service


async def watch(service: Service, message: m.Watch) -> m.Progress:
    plan = service.plan(message.context)
    if not (launch := plan.scopes[-1].launch):
        raise m.Rejected("invalid", "Only a scope that has a `launch` can be watched.")
    found = await service.ledger.watch(plan, launch.id)
    return m.Progress(
        refusals=sum(each.refusals for each in found),
        waits=sum(each.waits for each in found),
        first=next((each.first for each in found if each.first), None),
        exhausted_ms=max(
            (each.exhausted_ms for each in found if each.exhausted_ms is not None), default=None
        ),
    )


async def note_refused(
    service: Service, shard: int, launches: list[str], first: m.FirstRefusal, stop: Stop | None
) -> None:
    # The refusal must stand even if the store has just gone, since a guard might then fail open.
    with suppress(StoreUnavailable):
        await service.ledger.note_refused(shard, launches, first, stop)
