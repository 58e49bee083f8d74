"""Charges the tool calls in a model's reply, unless a framework's hook is certain to see them.

A decorator, dispatcher or MCP client that then runs a call claims its charge. Such a layer can
refuse a call without ending the loop, so a call past the cap is delivered if a layer has its name.
But the loop may go round the layer, so that is done only while every earlier call was claimed.
"""

from collections import Counter, deque

from outlay.calls.caller import Offer
from outlay.client.messages import Client
from outlay.errors import BudgetExhausted, raise_if_refused
from outlay.formats.base import UNLISTED_TOOLS, ToolCall
from outlay.formats.memory import BoundedTable
from outlay.modes import Mode
from outlay.protocol import ChargeTool, Rules, new_id
from outlay.scopes.path import ScopePath
from outlay.tools.charges import Charge, Unclaimed, charge_message
from outlay.tools.control import ControlTools
from outlay.tools.keys import digest
from outlay.tools.known import TABLE_SIZE, KnownTools, Tool

# The ledger stores no text that the model wrote, and so no name that it made up.
_NOT_OFFERED = "(not offered)"
_MAX_WITHHELD = 64


class Gate:
    def __init__(
        self, client: Client, known: KnownTools, control: ControlTools, unclaimed: Unclaimed
    ) -> None:
        self._client, self._unclaimed = client, unclaimed
        self._known, self._control = known, control
        # By run, the hash of each request whose reply was withheld, with the calls that were in it.
        self._withheld = BoundedTable[deque[tuple[int, list[ToolCall]]]](TABLE_SIZE)

    async def watches(self, mode: Mode, path: ScopePath, offer: Offer) -> bool:
        """Take note of a model request, and say whether its reply must go through `admit`."""
        self._known.remember_offer(path.run_id, offer.names)
        self._unclaimed.note_request(path.run_id, offer)
        withheld = dict(self._withheld.get(path.run_id) or ())
        if withheld and (calls := withheld.get(_hash_of(offer))):
            # This is a retry. It is not worth paying for until the last reply would be let through.
            for charge in await self._charge_all(mode, path, offer, calls):
                self._unclaimed.give_back(charge)
        dispatched = self._known.dispatched_by_framework()
        return not all(name in dispatched for name in offer.names)

    async def admit(self, mode: Mode, path: ScopePath, offer: Offer, calls: list[ToolCall]) -> None:
        """Charge all of these calls, or raise BudgetExhausted and charge none."""
        try:
            charges = await self._charge_all(mode, path, offer, calls)
        except BudgetExhausted:
            withheld = self._withheld.get(path.run_id) or deque(maxlen=_MAX_WITHHELD)
            withheld.append((_hash_of(offer), calls))
            self._withheld.put(path.run_id, withheld)
            raise
        for charge in charges:
            self._unclaimed.deliver(charge)

    async def _charge_all(
        self, mode: Mode, path: ScopePath, offer: Offer, calls: list[ToolCall]
    ) -> list[Charge]:
        rules, decide = await self._client.rules(mode), self._client.decide
        due = [(call, self._message_for(path, offer, call, rules)) for call in calls]
        # If these cannot all fit, the first is refused, and none has to be given back.
        needed = Counter(each["effect"] for _, each in due if each and not each["if_room"])
        charges: list[Charge] = []
        try:
            for call, message in due:
                if message is None:
                    continue
                if not (has_layer := message["if_room"]):
                    message["needs"] = needed.pop(message["effect"], 1)
                decision = await decide(mode, message, path)
                charges.append(charge := Charge(call, offer.id, path, message, decision, has_layer))
                if charge.is_past_cap and has_layer:
                    if await self._unclaimed.may_pass_cap(mode, charge):
                        continue
                    message["if_room"] = False  # so that the refusal is recorded
                    charge.decision = await decide(mode, message, path)
                raise_if_refused(charge.decision)
        except BaseException:
            for charge in charges:
                self._unclaimed.give_back(charge)
            raise
        return charges

    def _message_for(
        self, path: ScopePath, offer: Offer, call: ToolCall, rules: Rules
    ) -> ChargeTool | None:
        """None if the call is free, or is left to a framework."""
        known, name = self._known, call.name
        in_layer = known.find(name)
        tool = in_layer or Tool(name)
        effect = known.effect_of(tool, rules)
        if effect == "read" or name in known.dispatched_by_framework():
            return None
        if not (effect or in_layer) and self._control.includes(name, offer):
            return None
        key = digest(path.run_id, name, call.id or new_id())
        if in_layer or name in offer.names or UNLISTED_TOOLS in offer.names:
            message = charge_message(name, known.classify(tool, rules), key)
        else:
            message = charge_message(_NOT_OFFERED, effect or "destructive", key)
        return message | {"if_room": in_layer is not None}


def _hash_of(offer: Offer) -> int:
    return hash(repr(offer.body))
