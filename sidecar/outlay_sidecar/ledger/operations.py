"""A method for each operation of the Lua.

Any of them may raise StoreUnavailable, and is then safe to call again. Those that take a plan may
also raise StalePlan. Operations on one shard are applied in the order in which they are called.
"""

import zlib
from collections import OrderedDict
from collections.abc import Awaitable, Collection, Iterable
from contextlib import suppress
from typing import Literal

from msgspec import json
from msgspec.structs import asdict, replace

from outlay_sidecar.ledger import keys
from outlay_sidecar.ledger.batches import Operation, StoreUnavailable
from outlay_sidecar.ledger.client import ID_HAS_ENDED, RedisClient
from outlay_sidecar.ledger.keys import OWN_FIELD, Address, Shard
from outlay_sidecar.ledger.plans import Plan
from outlay_sidecar.ledger.reads import Entry, Reader, decode_open_call
from outlay_sidecar.ledger.records import Amounts, OpenCall, Stop, by_measure
from outlay_sidecar.ledger.results import (
    ApprovalState,
    CallState,
    Due,
    LaunchState,
    Result,
    Room,
    Ruling,
)
from outlay_sidecar.policy.model import Approvals, Policy
from outlay_sidecar.schema.messages import (
    ChargeTool,
    FirstRefusal,
    Rejected,
    RequestBudget,
    Reserve,
)
from outlay_sidecar.schema.views import Grant, Verdict

MAX_REMEMBERED_CALLS = 10_000

_MEASURE_OF_EFFECT = {"write": "writes", "destructive": "destructive"}
_encode_json = json.Encoder().encode


class Ledger:
    def __init__(self, url: str, policy: Policy) -> None:
        self.client = RedisClient(url, policy)
        self.reader = Reader(self.client)
        self.shards = self.client.shards
        # The calls that were granted here, so that ending one usually needs no read.
        self._open_calls: OrderedDict[str, OpenCall] = OrderedDict()

    @property
    def fault(self) -> str | None:
        """Why the store could not be used when it was last tried."""
        return self.client.fault

    def shard_for(self, attributes: dict[str, str]) -> Shard:
        value = attributes.get(self.client.shard_by, "") if self.client.shard_by else ""
        return self.shards[zlib.crc32(value.encode()) % len(self.shards)]

    def now_ms(self, shard: Shard) -> int:
        return self.client.now_ms(shard)

    # Scopes.

    async def mark_connected(self, run_id: str) -> None:
        """Notes that a guarded process has joined the run, if there is such a run."""
        for shard in self.shards:
            key = shard.scope("run", run_id)
            operation = {"op": "mark_connected", "key": key, "field": OWN_FIELD}
            await self.client.run(shard, operation, [key], Result)

    async def open(self, plan: Plan, takes_turn: bool, unenforceable: Iterable[str]) -> Ruling:
        """Starts or resumes the caller's scope, unless it caps an `unenforceable` measure."""
        operation = {
            "op": "open",
            "subject": plan.subject(),
            "own": plan.own_target,
            "takes_turn": takes_turn,
            "unenforceable": dict.fromkeys(unenforceable, True) or None,
        }
        return await self._decide(plan, operation)

    async def close(self, plan: Plan, outcome: Literal["ok", "failed"]) -> Address:
        """Records how the caller's scope ended, and returns where its account is."""
        assert plan.own_target
        own = plan.targets[plan.own_target - 1]
        operation = {"op": "close", "key": own.key, "field": own.field, "outcome": outcome}
        if own.kind == "run":
            operation["run_id"] = plan.run_id
        await self.client.run(plan.shard, operation, [own.key], Result)
        return Address(plan.shard, own.key, own.field)

    async def close_if_idle(self, shard: Shard, run_id: str) -> None:
        key = shard.scope("run", run_id)
        operation = {"op": "close", "key": key, "field": OWN_FIELD, "run_id": run_id}
        await self.client.run(shard, operation, [key], Result)

    async def remaining(self, plan: Plan) -> Room:
        operation = {"op": "remaining", "plan": plan.constant}
        return await self.client.run(plan.shard, operation, plan.keys, Room)

    # What `outlay run` watches.

    async def note_refused(
        self, shard: int, launches: list[str], first: FirstRefusal, stop: Stop | None
    ) -> None:
        operation = {"op": "note_refused", "launches": launches, "first": first, "stop": stop}
        await self.client.run(keys.shard(shard), operation, launches, Result)

    async def watch(self, plan: Plan, launch_id: str) -> list[LaunchState]:
        """A scope inside the run may be in another shard, so each that has a record answers."""
        shards = [plan.shard]
        if others := [shard for shard in self.shards if shard is not plan.shard]:
            found = await self.client.read_each("exists", (s.launch(launch_id) for s in others))
            shards += [shard for shard, exists in zip(others, found, strict=True) if exists]
        states = []
        for shard in shards:
            key, own = shard.launch(launch_id), plan.constant if shard is plan.shard else None
            operation = {"op": "watch", "launch": key, "plan": own}
            states.append(await self.client.run(shard, operation, [key], LaunchState))
        return states

    # Starting a call.

    async def take_turn(self, plan: Plan, turn_id: str) -> Ruling:
        key = plan.shard.call(turn_id)
        operation = {"op": "charge", "call": key, "subject": plan.subject(), "measure": "turns"}
        return _checked(await self._decide(plan, operation, key), plan)

    async def charge_tool(self, plan: Plan, message: ChargeTool) -> Ruling:
        subject = plan.subject(tool=message.tool, key=message.key)
        call = OpenCall(charged_to=plan.charged_to(subject, message.effect, message.tool))
        operation = {
            "op": "charge",
            "measure": _MEASURE_OF_EFFECT[message.effect],
            "series": call.charged_to.series,
            "already_sent": message.already_sent,
            "if_room": message.if_room,
            "past_cap": message.past_cap,
        }
        if message.needs > 1:
            operation["needs"] = message.needs
        return await self._start_call(plan, message.id, call, operation)

    async def claim_tool(self, call_id: str, call: OpenCall, key: str) -> CallState:
        subject = json.encode(json.decode(call.charged_to.subject) | {"key": key}).decode()
        claimed = replace(call, charged_to=replace(call.charged_to, subject=subject))
        operation = {"op": "claim", "subject": subject, "ticket": _encode_json(claimed).decode()}
        state = await self._end_call(call_id, call, operation)
        self._remember(call_id, claimed)
        return state

    def reserve(
        self,
        plan: Plan,
        message: Reserve,
        call: OpenCall,
        *,
        most: Amounts,
        least: Amounts | None,
        unenforceable: Collection[str],
        has_waited: bool,
        can_count: bool,
    ) -> Awaitable[Ruling]:
        """Holds `most` in every account of the plan, or in none. See `reserve.lua` for the rest."""
        # What does not apply is left out, since the Lua pays for every field that it decodes.
        operation: Operation = {"op": "reserve", "id": message.id, "most": most}
        if least:
            operation["least"] = least
        if unenforceable:
            operation["unenforceable"] = dict.fromkeys(unenforceable, True)
        if has_waited:
            operation["has_waited"] = True
        if can_count:
            operation["can_count"] = True
        if message.already_sent:
            operation["already_sent"] = True
        if message.offers_tools:
            operation["offers_tools"] = True
        return self._start_call(plan, message.id, call, operation)

    async def _start_call(
        self, plan: Plan, call_id: str, call: OpenCall, operation: Operation
    ) -> Ruling:
        operation["call"] = key = plan.shard.call(call_id)
        operation["subject"] = call.charged_to.subject
        operation["ticket"] = _encode_json(call).decode()
        ruling = _checked(await self._decide(plan, operation, key), plan)
        if ruling.verdict == "granted":
            ruling.call = _first_granted(ruling, call) if ruling.repeated else call
            self._remember(call_id, ruling.call)
        return ruling

    # Ending a call.

    def knows(self, call_id: str) -> bool:
        """Whether `take_call` will return this call without waiting."""
        return call_id in self._open_calls

    async def load_calls(self, call_ids: list[str]) -> None:
        """Reads calls that were granted elsewhere, ahead of `take_call`."""
        with suppress(StoreUnavailable):  # `take_call` tries again, and reports it
            for call_id, call in (await self.reader.open_calls(call_ids)).items():
                self._remember(call_id, call)

    async def take_call(self, call_id: str) -> OpenCall | None:
        """The call, whichever sidecar granted it, or None if it is unknown or has ended."""
        if call := self._open_calls.pop(call_id, None):
            return call
        return (await self.reader.open_calls([call_id])).get(call_id)

    def settle(
        self,
        call_id: str,
        call: OpenCall | None,
        *,
        bill: Amounts | None = None,
        needed: Amounts | None = None,
        overrun: bool = False,
        unpriced: bool = False,
        cut_short: bool = False,
    ) -> Awaitable[CallState]:
        """Turns a hold into spend. With no `bill`, the whole hold is charged as an upper bound."""
        operation: Operation = {"op": "settle", "bill": bill, "needed": needed}
        if overrun:
            operation["overrun"] = True
        if unpriced:
            operation["unpriced"] = True
        if cut_short and call:
            operation["cut"] = call.cut
        return self._end_call(call_id, call, operation)

    async def expire(self, call_id: str) -> None:
        """Charges a hold as an upper bound, if its lease has run out."""
        call = await self.take_call(call_id)
        await self._end_call(call_id, call, {"op": "settle", "if_due": True})

    async def release(self, call_id: str, sent: bool) -> CallState:
        """Gives back a hold or a tool call. A request that was `sent` still counts as one."""
        while True:
            call = await self.take_call(call_id)
            state = await self._end_call(call_id, call, {"op": "release", "sent": sent})
            # It is still open only if it was granted just after we looked for it.
            if not state.still_open:
                return state

    async def renew(self, call_id: str) -> CallState:
        call = self._open_calls.get(call_id)
        for shard in [keys.shard(call.charged_to.shard)] if call else self.shards:
            state = await self.client.run(shard, {"op": "renew", "id": call_id}, (), CallState)
            if state.state == "held":
                break
        return state

    def _end_call(
        self, call_id: str, call: OpenCall | None, operation: Operation
    ) -> Awaitable[CallState]:
        operation["id"] = call_id
        if call is None:
            return self._end_unknown_call(call_id, operation)
        shard = keys.shard(call.charged_to.shard)
        operation["call"] = key = shard.call(call_id)
        operation["charged_to"] = call.charged_to.constant
        return self.client.run(shard, operation, (key, *call.charged_to.keys), CallState)

    async def _end_unknown_call(self, call_id: str, operation: Operation) -> CallState:
        """Asks every shard, and returns the answer of the one that has a record of the call."""
        states = []
        for shard in self.shards:
            key = shard.call(call_id)
            states.append(await self.client.run(shard, operation | {"call": key}, [key], CallState))
        return max(states, key=lambda state: (state.still_open, state.repeated))

    def _remember(self, call_id: str, call: OpenCall) -> None:
        self._open_calls[call_id] = call
        if len(self._open_calls) > MAX_REMEMBERED_CALLS:
            self._open_calls.popitem(last=False)

    # Raising caps.

    async def grant(self, request: Grant, entries: list[Entry], plan: Plan | None) -> None:
        """Tops up accounts of one hash, once for each id. A `plan` creates them if they are new."""
        shard, key, _ = entries[0].address
        grant_key, trail = shard.grant(request.id), shard.trail(key)
        operation = {
            "op": "grant",
            "call": grant_key,
            "places": [(key, each.address.field, each.about.resets_ms or 0) for each in entries],
            "trail": trail,
            "amounts": by_measure(request.add),
            "subject": json.encode({"who": request.who, "why": request.why}).decode(),
            "plan": plan and plan.constant,
        }
        await self.client.run(shard, operation, [grant_key, trail, key], Result)

    async def request_approval(
        self, plan: Plan, message: RequestBudget, rules: Approvals
    ) -> ApprovalState:
        """Files a request for the plan's innermost run, or returns that run's earlier one."""
        key = plan.shard.approval(message.id)
        operation = {
            "op": "request_approval",
            "key": key,
            "ceilings": by_measure(rules.auto_approve_up_to),
            "timeout_ms": rules.timeout_ms,
            "notify": rules.webhook is not None,
            "request": {
                "id": message.id,
                "plan": plan.for_lua(),
                "places": plan.places,
                "run": plan.run_target,
                "run_id": plan.run_id,
                "service": plan.service,
                "measure": _MEASURE_OF_EFFECT[message.effect],
                "amount": message.amount,
                "reason": message.reason,
            },
        }
        state = await self.client.run(plan.shard, operation, [key, *plan.keys], ApprovalState)
        if state.earlier:
            _, state.approval = await self.reader.find_approval(state.earlier)
            state.repeated = True
        return state

    async def end_approval(
        self, shard: Shard, approval_id: str, status: str | None, verdict: Verdict | None
    ) -> ApprovalState:
        """Decides a request, or times it out if it is overdue. With no verdict, only the latter.

        A request that has already ended is returned as it is, and one that has gone is unlisted.
        """
        [record] = await self.reader.approval_records([(shard, approval_id)])
        key = shard.approval(approval_id)
        touched = [key]
        if record and record.plan:
            touched += [*record.plan["trails"], *(place[0] for place in record.places)]
        operation: Operation = {"op": "decide_approval", "id": approval_id, "key": key}
        if verdict:
            operation.update(asdict(verdict), status=status)
        return await self.client.run(shard, operation, touched, ApprovalState)

    # What happens with time.

    async def due(self, shard: Shard, limit: int, claim_notices: bool) -> Due:
        """Up to `limit` of each kind. A claimed notice comes due again until `mark_notified`."""
        operation = {"op": "due", "limit": limit, "notices": claim_notices}
        operation["run_prefix"] = shard.scope("run", "")
        return await self.client.run(shard, operation, (), Due)

    async def mark_notified(self, shard: Shard, approval_id: str) -> None:
        await self.client.run(shard, {"op": "mark_notified", "id": approval_id}, (), Result)

    def _decide(self, plan: Plan, operation: Operation, *more_keys: str) -> Awaitable[Ruling]:
        operation["plan"] = plan.constant
        return self.client.run(plan.shard, operation, (*more_keys, *plan.keys), Ruling)


def _checked(ruling: Ruling, plan: Plan) -> Ruling:
    # A refusal that is repeated may be about a budget that has since left the policy.
    if ruling.obstacle and ruling.obstacle.target > len(plan.targets):
        raise Rejected("conflict", ID_HAS_ENDED)
    return ruling


def _first_granted(ruling: Ruling, call: OpenCall) -> OpenCall:
    """A grant is repeated only to the same call. Another with its id would be sent with no hold."""
    if ruling.ticket:
        first = decode_open_call(ruling.ticket)
        then, now = first.charged_to, call.charged_to
        if (then.trails, then.subject) == (now.trails, now.subject):
            return first
    raise Rejected("conflict", "That id belongs to another call. Use a random one.")
