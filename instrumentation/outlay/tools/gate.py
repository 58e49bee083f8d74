"""Charges the tool calls in a model's reply that no adapter or decorator will see.

A framework's adapter says for certain what it will dispatch. For a decorator, a dispatcher, an MCP
session or a LangChain tool there is only the name to go by, so the process learns from each loop:

- A call that reaches one of them proves the loop's route to that tool, and any charge made here
  is given back.
- A call that is answered without doing so is charged late, and that name is charged here from then
  on, in every run, on any route that is not proven.
"""

import logging
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from outlay import scopes, session
from outlay.formats.base import Json, ToolCall
from outlay.modes import Mode
from outlay.protocol import Effect, Rules, ToolBudget
from outlay.scopes import Scope
from outlay.tools import charges, keys, known, notices
from outlay.tools.effects import Tool, classify, effect_of

log = logging.getLogger("outlay")

# The ledger stores no text that the model wrote, and so no name that it made up.
_NOT_OFFERED = "(not offered)"
_MAX_TRACKED = 256


@dataclass(eq=False, slots=True)
class _Route:
    """One loop's way to one tool. Loops are told apart by the tools that they offer."""

    name: str
    is_proven: bool = False


class _Left(NamedTuple):
    route: _Route
    call_id: str
    effect: Effect
    scope: Scope


_ChargeIds = defaultdict[_Route, deque[str]]


def _no_charges() -> _ChargeIds:
    return defaultdict(lambda: deque(maxlen=_MAX_TRACKED))


@dataclass(slots=True)
class _Calls:
    """The calls in one run that a decorator or adapter may yet see."""

    left: deque[_Left] = field(default_factory=lambda: deque(maxlen=_MAX_TRACKED))  # uncharged
    charged: _ChargeIds = field(default_factory=_no_charges)  # since the last request
    answered: _ChargeIds = field(default_factory=_no_charges)  # before it, under a doubted name


@lru_cache(maxsize=4096)
def _calls_in(run_id: str) -> _Calls:
    return _Calls()


@lru_cache(maxsize=1)
def _doubted_names(process: scopes.Process) -> set[str]:
    return set()


@lru_cache(maxsize=4096)
def _route(process: scopes.Process, name: str, offer: int) -> _Route:
    return _Route(name)


def _route_to(name: str, run_id: str) -> _Route:
    return _route(scopes.process(), name, hash(tuple(known.latest_offer(run_id, name) or ())))


def note(budget: ToolBudget, rules: Rules, offered: list[str]) -> str | None:
    """The block that shows the model its count."""
    return notices.block(budget, rules, offered) if budget and rules["show_tool_budget"] else None


def watches(offered: list[str], scope: Scope, body: Json) -> bool:
    """Called as a model request is made. Says whether its reply must go through `admit`."""
    known.remember_offer(scope.run_id, offered)
    calls = _calls_in(scope.run_id)
    if calls.charged:
        charged, calls.charged = calls.charged, _no_charges()
        for route in list(charged):
            if route.name in _doubted_names(scopes.process()):
                calls.answered[route] += charged[route]
    if calls.left:
        _charge_answered(calls, session.encode(body))
    dispatched = known.dispatched_by_framework()
    return not (dispatched and all(name in dispatched for name in offered))


def _charge_answered(calls: _Calls, request: bytes) -> None:
    """A request that names a call carries its result. Other calls may still be on their way."""
    left, calls.left = calls.left, deque(maxlen=_MAX_TRACKED)
    for call in list(left):
        route = call.route
        if route.is_proven:
            continue
        if call.call_id.encode(errors="replace") not in request:
            calls.left.append(call)
            continue
        _doubt(route.name)
        key = _key(call.scope, route.name, call.call_id)
        calls.answered[route].append(charges.charge_late(call.scope, route.name, call.effect, key))


def _doubt(name: str) -> None:
    if name not in (doubted := _doubted_names(scopes.process())):
        doubted.add(name)
        log.warning(
            "The model was given a result of the tool %r, but no decorator or adapter saw it run. "
            "Outlay now charges its calls as the model asks for them.",
            name,
        )


async def admit(mode: Mode, scope: Scope, calls: list[ToolCall]) -> None:
    """Charge all of these calls, or raise BudgetExhausted and charge none."""
    rules = await session.current().rules(mode)
    made: list[tuple[str, str]] = []
    try:
        for call in calls:
            if due := _due_here(scope, call, rules):
                charge = await charges.charge(mode, scope, *due, _key(scope, call.name, call.id))
                session.raise_if_refused(charge.decision)
                made.append((call.name, charge.id))
    except BaseException:
        for _, charge_id in made:
            charges.refund(charge_id)
        raise
    for name, charge_id in made:
        _calls_in(scope.run_id).charged[_route_to(name, scope.run_id)].append(charge_id)


def _due_here(scope: Scope, call: ToolCall, rules: Rules) -> tuple[str, Effect] | None:
    """The name and effect to charge a call under, unless it is free or is left to another."""
    expected = known.find(call.name)
    tool = expected or Tool(call.name)
    if call.name in known.dispatched_by_framework() or effect_of(tool, rules) == "read":
        return None
    if not (expected or known.may_have_offered(scope.run_id, call.name)):
        return _NOT_OFFERED, effect_of(tool, rules) or "destructive"
    if (route := _route_to(call.name, scope.run_id)).is_proven:
        return None
    if expected and call.name not in _doubted_names(scopes.process()):
        _calls_in(scope.run_id).left.append(_Left(route, call.id, classify(tool, rules), scope))
        return None
    return call.name, classify(tool, rules)


def _key(scope: Scope, name: str, call_id: str) -> str:
    return keys.digest(scope.run_id, name, call_id or session.new_id())


def hand_over(run_id: str, name: str) -> None:
    """An adapter or decorator has a call of this tool in hand, and will charge it itself."""
    calls = _calls_in(run_id)
    if not (calls.left or calls.charged or calls.answered):
        return
    if name in known.dispatched_by_framework():
        return
    route = _route_to(name, run_id)
    if charged := calls.charged.get(route):
        charges.refund(charged.pop())
        route.is_proven = True
    elif any(call.route is route for call in list(calls.left)):
        route.is_proven = True
    if route.is_proven:
        for charge_id in calls.answered.pop(route, ()):  # the program declined to make these
            charges.refund(charge_id)
    elif answered := calls.answered.get(route):  # it answers first, and makes the call later
        charges.refund(answered.pop())
