"""The charges made at a model's reply, kept until the layer that runs each call claims it."""

import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from outlay.calls.caller import Offer
from outlay.client.messages import Client
from outlay.formats.base import ToolCall
from outlay.formats.memory import BoundedTable
from outlay.modes import Mode
from outlay.protocol import MAX_ID_LENGTH, ChargeTool, Decision, Effect, new_id
from outlay.scopes.path import ScopePath

log = logging.getLogger("outlay")

_MAX_PER_RUN = 4096
_CHARGE_BYTES = 1024
# Loops run side by side, so a call that was delivered this recently may be about to be claimed.
_CLAIM_S = 2.0


def charge_message(name: str, effect: Effect, key: str) -> ChargeTool:
    tool = name[:MAX_ID_LENGTH] or "(unnamed)"
    return {"op": "charge_tool", "id": new_id(), "tool": tool, "effect": effect, "key": key}


def refund(client: Client, charge_id: str) -> None:
    """This does not wait, but the process's next charge sees it."""
    client.tell({"op": "refund_tool", "id": charge_id})


@dataclass(eq=False, slots=True)
class Charge:
    """The charge for one call in a reply. If the call is past the cap, it is not spent at first."""

    call: ToolCall
    offer_id: str
    path: ScopePath
    message: ChargeTool
    decision: Decision
    has_layer: bool  # a decorator, dispatcher or MCP client has a tool of this name
    made_at: float = field(default_factory=monotonic)
    is_delivered: bool = False
    is_answered: bool = False  # the model has been given a result for it
    is_recorded: bool = False  # it is past the cap, and was counted all the same

    @property
    def is_past_cap(self) -> bool:
        return self.decision["decision"] != "granted"

    @property
    def is_overdue(self) -> bool:
        return self.is_answered or monotonic() - self.made_at > _CLAIM_S


class Unclaimed:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._by_run = BoundedTable[deque[Charge]](16 << 20)
        self._past_cap: list[Charge] = []  # of the whole process, in the order that they came

    def clear(self) -> None:
        self._by_run.clear()
        self._past_cap.clear()

    def deliver(self, charge: Charge) -> None:
        charges = self._by_run.get(charge.path.run_id) or deque(maxlen=_MAX_PER_RUN)
        charges.append(charge)
        self._by_run.put(charge.path.run_id, charges, len(charges) * _CHARGE_BYTES)
        charge.is_delivered = True

    def claim(self, path: ScopePath, name: str, call_id: str | None) -> Charge | None:
        """Take a charge for this tool. A layer that knows its call's id takes only that call's."""
        for scope in reversed(path.scopes):
            if scope["kind"] == "run" and (charges := self._by_run.get(scope["id"])):
                for charge in _claimable(list(charges), name, call_id):
                    with suppress(ValueError):  # another thread has just taken it
                        charges.remove(charge)
                        return charge
        return None

    def give_back(self, charge: Charge) -> None:
        """Undo a charge that has been claimed, or that was never delivered."""
        if charge.is_recorded or not charge.is_past_cap:
            refund(self._client, charge.message["id"])
        with suppress(ValueError):
            self._past_cap.remove(charge)

    async def may_pass_cap(self, mode: Mode, charge: Charge) -> bool:
        """Whether earlier replies' calls have all been claimed, or are within a moment.

        Those are the calls of this tool in this run, and the calls past a cap in any run.
        """
        self._past_cap.append(charge)
        while earlier := self._ahead_of(charge):
            if any(each.is_overdue for each in earlier):
                self._past_cap.remove(charge)
                return False
            await mode.sleep(0.005)
        return True

    def note_request(self, run_id: str, offer: Offer) -> None:
        """A request that names a call carries its result, so the loop has dealt with that call."""
        charges = self._by_run.get(run_id) or deque()
        # With no layer of its name, a charge is kept only in case one is made as the call runs.
        with suppress(IndexError):
            while not charges[0].has_layer and charges[0].is_overdue:
                charges.popleft()
        if waiting := [each for each in list(charges) if each.has_layer and not each.is_answered]:
            text = repr(offer.body)
            for charge in waiting:
                charge.is_answered = charge.call.id in text
        for charge in self._past_cap.copy():
            if charge.path.run_id == run_id or charge.is_overdue:
                self._record(charge)

    def record_all(self) -> None:
        for charge in self._past_cap.copy():
            self._record(charge)

    def _record(self, charge: Charge) -> None:
        """Count a call past the cap, which may have run. If it is claimed yet, it is given back."""
        if charge.is_delivered and not charge.is_recorded:
            charge.is_recorded = True
            self._client.tell(charge.message | {"if_room": False, "past_cap": True}, charge.path)
            log.warning(
                "The model's call of the tool %r was past the cap, and no decorator or dispatcher "
                "has refused it. Outlay counts it as made, and withholds further such replies.",
                charge.call.name,
            )

    def _ahead_of(self, charge: Charge) -> list[Charge]:
        past_cap = self._past_cap.copy()
        ahead = past_cap[: past_cap.index(charge)]
        if any(each.offer_id == charge.offer_id for each in ahead):
            return []  # this reply has had its turn already
        ahead += [e for e in self._in_run(charge.path.run_id) if e.call.name == charge.call.name]
        return [each for each in ahead if each.offer_id != charge.offer_id]

    def _in_run(self, run_id: str) -> list[Charge]:
        return list(self._by_run.get(run_id) or ())


def _claimable(charges: list[Charge], name: str, call_id: str | None) -> list[Charge]:
    """Those of the latest reply come first. A program may also answer first and act later."""
    found = [
        charge
        for charge in charges
        if charge.call.name == name
        and (not call_id or charge.call.id in call_id)
        # Or else a loop that goes round its layer could be excused by some other call.
        and not (charge.is_past_cap and charge.is_answered)
    ]
    return sorted(found, key=lambda charge: (charge.is_answered, charge.is_past_cap))
