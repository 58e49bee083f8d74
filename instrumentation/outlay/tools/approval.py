"""The `request_budget` tool, which asks for more tool calls and waits for the verdict."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from time import monotonic
from typing import Any

from outlay.client.messages import Client
from outlay.errors import SidecarUnavailable
from outlay.modes import Mode
from outlay.protocol import MAX_REASON_LENGTH, Approval, RequestBudget, ToolCount, new_id
from outlay.scopes.path import ScopePath
from outlay.tools.known import REQUEST_BUDGET
from outlay.tools.notices import as_shown
from outlay.tools.operations import Tools

log = logging.getLogger("outlay")

MAX_AMOUNT = 1_000_000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0

REQUEST_BUDGET_TOOL: dict[str, Any] = {
    "name": REQUEST_BUDGET,
    "description": (
        "Ask for more write or destructive tool calls, when the task cannot be finished with "
        "those that remain. It spends nothing, and waits until the request is approved or denied."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "reason": {"type": "string", "description": "What the calls are for, in brief."},
            "amount": {"type": "integer", "description": "How many more calls are needed."},
            "effect": {"type": "string", "enum": ["write", "destructive"]},
        },
        "required": ["reason", "amount", "effect"],
        "additionalProperties": False,
    },
}

_HINTS = {
    "approved": "Go on, within the new budget.",
    "denied": "Do not ask again. Finish, and say what is left undone.",
    "timed_out": "Nobody answered, which counts as a denial. Finish, and say what is left undone.",
}


async def request_budget(mode: Mode, tools: Tools, arguments: Mapping[str, Any]) -> str:
    """The tool's result, as JSON. The arguments are the model's, and so may be anything."""
    reason, amount = arguments.get("reason"), arguments.get("amount", 1)
    effect = arguments.get("effect", "write")
    if problem := _problem_with(reason, amount, effect):
        return json.dumps({"error": "InvalidArguments", "hint": problem})
    path = await tools.scopes.resolve(mode)
    if not (await tools.client.rules(mode))["approvals"]:
        return json.dumps(
            {"status": "denied", "note": "Approvals are off.", "hint": _HINTS["denied"]}
        )

    message: RequestBudget = {
        "op": "request_budget",
        "id": new_id(),
        "effect": effect,
        "amount": amount,
        "reason": str(reason)[:MAX_REASON_LENGTH],
    }
    attributes = {
        "outlay.run.id": path.run_id,
        "outlay.tool.effect": effect,
        "outlay.approval.amount": amount,
    }
    with tools.tracer.current("outlay.approval", attributes) as span:
        approval, count = await _own_verdict(mode, tools.client, path, message)
        span.set(
            {"outlay.approval.id": approval["id"], "outlay.approval.status": approval["status"]}
        )
    return json.dumps(_result(approval, count))


def _problem_with(reason: object, amount: object, effect: object) -> str | None:
    if not isinstance(reason, str) or not reason.strip():
        return "Give a reason."
    if type(amount) is not int or not 1 <= amount <= MAX_AMOUNT:
        return f"The amount must be a whole number from 1 to {MAX_AMOUNT}."
    if effect not in ("write", "destructive"):
        return "The effect must be write or destructive."
    return None


async def _own_verdict(
    mode: Mode, client: Client, path: ScopePath, message: RequestBudget
) -> tuple[Approval, ToolCount | None]:
    """The verdict, and the count of tool calls after it.

    A run has one request at a time, so the sidecar may answer with another that is pending. If that
    one's verdict is of no use to this caller, it asks again.
    """
    while True:
        approval, count = await _verdict(mode, client, path, message), None
        with suppress(SidecarUnavailable):
            count = (await client.remaining(mode, path))["tools"].get(message["effect"])
        left_none = approval["status"] == "approved" and count and not count["remaining"]
        was_no_help = approval["effect"] != message["effect"] or left_none
        if approval["id"] == message["id"] or not was_no_help:
            return approval, count


async def _verdict(mode: Mode, client: Client, path: ScopePath, message: RequestBudget) -> Approval:
    """File the request and poll it. An outage of the sidecar is waited out until it expires."""
    approval = await client.request_budget(mode, message, path)
    if approval["status"] != "pending":
        return approval
    log.warning(
        "Run %r is waiting for more budget. Answer with `outlay approve %s` or `outlay deny %s`.",
        *(path.run_id, approval["id"], approval["id"]),
    )
    requested, expires = map(
        datetime.fromisoformat, (approval["requested_at"], approval["expires_at"])
    )
    deadline, pause_s = monotonic() + (expires - requested).total_seconds(), _FIRST_PAUSE_S
    while approval["status"] == "pending":
        await mode.sleep(pause_s)
        pause_s = min(pause_s * 1.5, _LONGEST_PAUSE_S)
        try:
            approval = await client.request_budget(mode, message | {"id": approval["id"]}, path)
        except SidecarUnavailable:
            if monotonic() > deadline:
                return approval | {"status": "timed_out"}
    return approval


def _result(approval: Approval, count: ToolCount | None) -> dict[str, Any]:
    result: dict[str, Any] = {"status": approval["status"], "effect": approval["effect"]}
    if count:
        result["budget"] = as_shown(count)
    if approval["note"]:
        result["note"] = approval["note"]
    return result | {"hint": _HINTS[approval["status"]]}
