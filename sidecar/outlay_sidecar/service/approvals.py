"""Requests for more tool calls: filing, listing, deciding, and telling a webhook."""

import logging

from msgspec import json, msgpack

from outlay_sidecar.ledger.batches import Operation
from outlay_sidecar.ledger.client import Store
from outlay_sidecar.ledger.keys import Shard
from outlay_sidecar.ledger.records import Answer, ApprovalRecord, by_measure
from outlay_sidecar.ledger.windows import iso_time
from outlay_sidecar.schema.messages import Approval, RequestBudget
from outlay_sidecar.schema.views import Verdict
from outlay_sidecar.service.core import Engine
from outlay_sidecar.service.problems import Rejected
from outlay_sidecar.service.scopes import MEASURE_OF_EFFECT

log = logging.getLogger("outlay.approvals")

MAX_LISTED = 1000
WEBHOOK_TIMEOUT_S = 5

_read_record = msgpack.Decoder(ApprovalRecord).decode


def _view(record: ApprovalRecord) -> Approval:
    return Approval(
        id=record.id,
        status=record.status,
        run_id=record.run_id,
        service=record.service,
        effect="write" if record.measure == "writes" else "destructive",
        amount=record.amount,
        reason=record.reason,
        requested_at=iso_time(record.requested_ms),
        expires_at=iso_time(record.expires_ms),
        decided_by=record.decided_by,
        note=record.note,
    )


def _reported(engine: Engine, answer: Answer) -> Approval:
    assert answer.approval
    approval = _view(answer.approval)
    if not answer.repeated:
        engine.telemetry.approval_changed(approval)
    return approval


async def request_budget(engine: Engine, message: RequestBudget) -> Approval:
    """A run's pending request or missed verdict comes first, so that a restart rejoins it."""
    rules, plan = engine.policy.approvals, engine.plan(message.context)
    if rules is None:
        raise Rejected("conflict", "Approvals are off. Add `approvals: true` to the policy.")
    runs = [number for number, about in enumerate(plan.abouts, 1) if about.kind == "run"]
    if not runs:
        raise Rejected("invalid", "More budget can be requested only inside a run.")
    key = plan.shard.approval(message.id)
    operation = {
        "op": "request_approval",
        "key": key,
        "ceilings": by_measure(rules.auto_approve_up_to),
        "timeout_ms": rules.timeout_ms,
        "notify": rules.webhook is not None,
        "request": {
            "id": message.id,
            "plan": plan.packed,
            "places": plan.places,
            "run": runs[-1],
            "run_id": plan.run_id,
            "service": plan.service,
            "measure": MEASURE_OF_EFFECT[message.effect],
            "amount": message.amount,
            "reason": message.reason,
        },
    }
    answer = await engine.apply(plan, operation, [key])
    if answer.pending:
        return _view((await _find(engine.store, answer.pending))[1])
    return _reported(engine, answer)


async def pending(store: Store) -> list[Approval]:
    """Oldest first."""
    indexes = await store.read_each("zrange", (s.pending for s in store.shards), 0, MAX_LISTED - 1)
    pairs = zip(store.shards, indexes, strict=True)
    keys = [shard.approval(each.decode()) for shard, ids in pairs for each in ids]
    records = map(_read_record, filter(None, await store.read_each("get", keys)))
    return [_view(record) for record in sorted(records, key=lambda record: record.requested_ms)]


async def decide(engine: Engine, approval_id: str, status: str, verdict: Verdict) -> Approval:
    shard, record = await _find(engine.store, approval_id)
    decision = {
        "status": status,
        "who": verdict.who,
        "note": verdict.note,
        "amount": verdict.amount,
    }
    approval = _reported(engine, await _conclude(engine, shard, record, decision))
    if approval.status != status:
        outcome = "timed out" if approval.status == "timed_out" else f"was {approval.status}"
        raise Rejected("conflict", f"Request {approval_id!r} is no longer pending: it {outcome}.")
    return approval


async def time_out(engine: Engine, shard: Shard, approval_id: str) -> None:
    [stored] = await engine.store.read_each("get", [shard.approval(approval_id)])
    if stored:
        _reported(engine, await _conclude(engine, shard, _read_record(stored), {}))
    else:
        key = shard.approval(approval_id)
        await engine.store.run(
            shard, {"op": "decide_approval", "id": approval_id, "key": key}, [key]
        )


async def notify(engine: Engine, shard: Shard, approval_id: str, webhook: str) -> None:
    """A notice that fails comes due again, for as long as the request is pending."""
    import httpx2

    _, record = await _find(engine.store, approval_id)
    body = json.encode({"event": "approval_requested", "approval": _view(record)})
    try:
        async with httpx2.AsyncClient(timeout=WEBHOOK_TIMEOUT_S) as client:
            headers = {"content-type": "application/json"}
            status = (await client.post(webhook, content=body, headers=headers)).status_code
    except httpx2.HTTPError as error:
        # The address is left out: such URLs often hold a secret.
        log.warning("The approval webhook could not be reached: %s", type(error).__name__)
        return
    if status < 300:
        await engine.store.run(shard, {"op": "notified", "id": approval_id})
    else:
        log.warning("The approval webhook answered %d.", status)


async def _find(store: Store, approval_id: str) -> tuple[Shard, ApprovalRecord]:
    found = await store.read_each("get", (shard.approval(approval_id) for shard in store.shards))
    for shard, stored in zip(store.shards, found, strict=True):
        if stored:
            return shard, _read_record(stored)
    raise Rejected("not_found", f"There is no request for more budget with the id {approval_id!r}.")


async def _conclude(
    engine: Engine, shard: Shard, record: ApprovalRecord, decision: Operation
) -> Answer:
    key = shard.approval(record.id)
    trails = record.plan["trails"] if record.plan else []
    keys = [key, *trails, *(place[0] for place in record.places)]
    operation = {"op": "decide_approval", "id": record.id, "key": key, **decision}
    return await engine.store.run(shard, operation, keys)
