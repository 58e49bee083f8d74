"""Requests for more tool calls: filing them, deciding them, and telling a webhook of them."""

import logging

from msgspec import json

from outlay_sidecar.ledger.keys import Shard
from outlay_sidecar.ledger.operations import Ledger
from outlay_sidecar.ledger.results import ApprovalState
from outlay_sidecar.schema.messages import Approval, Rejected, RequestBudget
from outlay_sidecar.schema.views import Verdict
from outlay_sidecar.service.core import Service
from outlay_sidecar.service.mends import for_no_approvals

log = logging.getLogger("outlay.approvals")

WEBHOOK_TIMEOUT_S = 5


async def request_budget(service: Service, message: RequestBudget) -> Approval:
    """If the run has a request pending, or missed the answer to one, that one is returned instead.

    So an agent that was restarted takes up its request again.
    """
    rules, plan = service.policy.approvals, service.plan(message.context)
    if rules is None:
        raise Rejected("conflict", f"Approvals are off. {for_no_approvals(service.takes_flags)}")
    if not plan.run_target:
        raise Rejected("invalid", "More budget can be requested only inside a run.")
    return _observed(service, await service.ledger.request_approval(plan, message, rules))


async def decide(service: Service, approval_id: str, status: str, verdict: Verdict) -> Approval:
    ledger = service.ledger
    shard, _ = await ledger.reader.find_approval(approval_id)
    approval = _observed(service, await ledger.end_approval(shard, approval_id, status, verdict))
    if approval.status != status:
        outcome = "timed out" if approval.status == "timed_out" else f"was {approval.status}"
        raise Rejected("conflict", f"Request {approval_id!r} is no longer pending: it {outcome}.")
    return approval


async def time_out(service: Service, shard: Shard, approval_id: str) -> None:
    state = await service.ledger.end_approval(shard, approval_id, None, None)
    if state.approval:
        _observed(service, state)


async def notify(ledger: Ledger, shard: Shard, approval_id: str, webhook: str) -> None:
    """If this fails, the notice comes due again for as long as the request is pending."""
    import httpx2

    _, record = await ledger.reader.find_approval(approval_id)
    body = json.encode({"event": "approval_requested", "approval": record.view()})
    try:
        async with httpx2.AsyncClient(timeout=WEBHOOK_TIMEOUT_S) as client:
            headers = {"content-type": "application/json"}
            status = (await client.post(webhook, content=body, headers=headers)).status_code
    except httpx2.HTTPError as error:
        # The address is left out, since such URLs often hold a secret.
        log.warning("The approval webhook could not be reached: %s", type(error).__name__)
        return
    if status < 300:
        await ledger.mark_notified(shard, approval_id)
    else:
        log.warning("The approval webhook answered %d.", status)


def _observed(service: Service, state: ApprovalState) -> Approval:
    assert state.approval
    approval = state.approval.view()
    if not state.repeated:
        service.observer.approval_changed(approval)
    return approval
