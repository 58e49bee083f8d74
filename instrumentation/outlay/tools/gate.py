"""Charges the tool calls in a model's reply that no framework's hook or decorator will see.

A framework's hook says for certain which tools it will run. For a decorator, a dispatcher, an MCP
session or a LangChain tool there is only the name to go by, so the gate learns from each loop:

- A call that reaches one of them proves the loop's route to that tool, and any charge that the gate
  made for it is given back.
- A call that is answered without reaching one is charged late. From then on the gate doubts that
  name, and charges it at the reply, in every run and on every route that is not proven.
"""

import logging
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from outlay.client.messages import Client, encode
from outlay.errors import raise_if_refused
from outlay.formats.base import Json, ToolCall
from outlay.formats.memory import BoundedTable
from outlay.modes import Mode
from outlay.protocol import MAX_ID_LENGTH, ChargeTool, Effect, Rules, new_id
from outlay.scopes.path import ScopePath
from outlay.tools.keys import digest
from outlay.tools.known import TABLE_SIZE, KnownTools, Tool

log = logging.getLogger("outlay")

# The ledger stores no text that the model wrote, and so no name that it made up.
_NOT_OFFERED = "(not offered)"
_MAX_TRACKED = 256


def charge_message(name: str, effect: Effect, key: str) -> ChargeTool:
    tool = name[:MAX_ID_LENGTH] or "(unnamed)"
    return {"op": "charge_tool", "id": new_id(), "tool": tool, "effect": effect, "key": key}


def refund(client: Client, charge_id: str) -> None:
    """This does not wait, but the process's next charge sees it."""
    client.tell({"op": "refund_tool", "id": charge_id})


@dataclass(eq=False, slots=True)
class _Route:
    """One loop's way to one tool. Loops are told apart by the tools that they offer."""

    name: str
    is_proven: bool = False


class _Uncharged(NamedTuple):
    """A call that the gate let through, in the hope that a decorator or hook will charge it."""

    route: _Route
    call_id: str
    effect: Effect
    path: ScopePath


_ChargeIds = defaultdict[_Route, deque[str]]


def _no_charges() -> _ChargeIds:
    return defaultdict(lambda: deque(maxlen=_MAX_TRACKED))


@dataclass(slots=True)
class _Calls:
    """The calls in one run that a decorator or hook may yet see."""

    uncharged: deque[_Uncharged] = field(default_factory=lambda: deque(maxlen=_MAX_TRACKED))
    # What the gate has charged since the last model request.
    charged: _ChargeIds = field(default_factory=_no_charges)
    # What it charged before that, under a name that it doubts.
    answered: _ChargeIds = field(default_factory=_no_charges)


class Gate:
    def __init__(self, client: Client, known: KnownTools) -> None:
        self._client, self._known = client, known
        self._calls = BoundedTable[_Calls](TABLE_SIZE)  # by run
        self._routes = BoundedTable[_Route](TABLE_SIZE)
        self._doubted: set[str] = set()

    def after_fork(self) -> None:
        self._calls.after_fork()
        self._routes.after_fork()

    def watches(self, run_id: str, offered: list[str], body: Json) -> bool:
        """Take note of a model request, and say whether its reply must go through `admit`."""
        self._known.remember_offer(run_id, offered)
        calls = self._calls_in(run_id)
        if calls.charged:
            charged, calls.charged = calls.charged, _no_charges()
            for route in list(charged):
                if route.name in self._doubted:
                    calls.answered[route] += charged[route]
        if calls.uncharged:
            self._charge_answered(calls, encode(body))
        dispatched = self._known.dispatched_by_framework()
        return not (dispatched and all(name in dispatched for name in offered))

    async def admit(self, mode: Mode, path: ScopePath, calls: list[ToolCall]) -> None:
        """Charge all of these calls, or raise BudgetExhausted and charge none."""
        rules = await self._client.rules(mode)
        made: list[tuple[str, str]] = []
        try:
            for call in calls:
                if due := self._due_here(path, call, rules):
                    charge = charge_message(*due, _key(path, call.name, call.id))
                    decision = await self._client.decide(mode, charge, path)
                    raise_if_refused(decision)
                    made.append((call.name, decision.get("id", charge["id"])))
        except BaseException:
            for _, charge_id in made:
                refund(self._client, charge_id)
            raise
        for name, charge_id in made:
            self._calls_in(path.run_id).charged[self._route(name, path.run_id)].append(charge_id)

    def hand_over(self, run_id: str, name: str) -> None:
        """A hook or decorator has a call of this tool in hand, and will charge it itself."""
        calls = self._calls.get(run_id)
        if not (calls and (calls.uncharged or calls.charged or calls.answered)):
            return
        if name in self._known.dispatched_by_framework():
            return
        route = self._route(name, run_id)
        if charged := calls.charged.get(route):
            refund(self._client, charged.pop())
            route.is_proven = True
        elif any(call.route is route for call in list(calls.uncharged)):
            route.is_proven = True
        if route.is_proven:
            # The route works, so the program must have declined to make these calls.
            for charge_id in calls.answered.pop(route, ()):
                refund(self._client, charge_id)
        elif answered := calls.answered.get(route):
            # This program answers the model first, and makes the call later.
            refund(self._client, answered.pop())

    def _due_here(self, path: ScopePath, call: ToolCall, rules: Rules) -> tuple[str, Effect] | None:
        """The name and effect to charge a call under, unless it is free or is left to another."""
        known, name = self._known, call.name
        expected = known.find(name)
        tool = expected or Tool(name)
        if name in known.dispatched_by_framework() or known.effect_of(tool, rules) == "read":
            return None
        if not (expected or known.may_have_offered(path.run_id, name)):
            return _NOT_OFFERED, known.effect_of(tool, rules) or "destructive"
        if (route := self._route(name, path.run_id)).is_proven:
            return None
        effect = known.classify(tool, rules)
        if expected and name not in self._doubted:
            self._calls_in(path.run_id).uncharged.append(_Uncharged(route, call.id, effect, path))
            return None
        return name, effect

    def _charge_answered(self, calls: _Calls, request: bytes) -> None:
        """A request that names a call carries its result. Other calls may still be on their way."""
        uncharged, calls.uncharged = calls.uncharged, deque(maxlen=_MAX_TRACKED)
        for call in list(uncharged):
            route = call.route
            if route.is_proven:
                continue
            if call.call_id.encode(errors="replace") not in request:
                calls.uncharged.append(call)
                continue
            self._doubt(route.name)
            key = _key(call.path, route.name, call.call_id)
            charge = charge_message(route.name, call.effect, key)
            charge["already_sent"] = True  # so it is counted whether or not it fits
            self._client.tell(charge, call.path)
            calls.answered[route].append(charge["id"])

    def _doubt(self, name: str) -> None:
        if name not in self._doubted:
            self._doubted.add(name)
            log.warning(
                "The model was given a result of the tool %r, but no decorator or adapter saw it "
                "run. Outlay now charges its calls as the model asks for them.",
                name,
            )

    def _calls_in(self, run_id: str) -> _Calls:
        # Putting an entry back at each use keeps it from being forgotten.
        self._calls.put(run_id, calls := self._calls.get(run_id) or _Calls())
        return calls

    def _route(self, name: str, run_id: str) -> _Route:
        key = name, hash(tuple(self._known.latest_offer(run_id, name) or ()))
        self._routes.put(key, route := self._routes.get(key) or _Route(name))
        return route


def _key(path: ScopePath, name: str, call_id: str) -> str:
    return digest(path.run_id, name, call_id or new_id())
