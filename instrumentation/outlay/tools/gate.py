"""Charges the tool calls in a model's reply that no adapter or decorator will see.

A framework's adapter says for certain what it will dispatch. For a decorator, a dispatcher, an MCP
session or a LangChain tool there is only the name to go by, so a wrong guess is put right:

- Charged here, then seen by one of them: this charge is given back, and theirs stands.
- Left to one of them, answered without its seeing it, and asked for again: the earlier calls are
  charged late, and that name is charged here for the rest of the run, or until one does see it.
"""

import logging
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import lru_cache

from outlay import session
from outlay.formats.base import Json, ToolCall
from outlay.protocol import Effect, Rules, ToolBudget
from outlay.scopes import Scope
from outlay.tools import charges, keys, known, wording
from outlay.tools.effects import Tool, classify, effect_of
from outlay.waiting import Mode

log = logging.getLogger("outlay")

# The ledger stores no text that the model wrote, and so no name that it made up.
_NOT_OFFERED = "(not offered)"
_MAX_TRACKED = 256


@dataclass(slots=True)
class _Guesses:
    """Who was expected to charge what in one run, and how that turned out. All by tool name."""

    charged: dict[str, list[str]] = field(default_factory=dict)  # here, since the last request
    left: deque[ToolCall] = field(default_factory=lambda: deque(maxlen=_MAX_TRACKED))
    unseen: Counter[str] = field(default_factory=Counter)  # left, and answered to the model
    doubted: dict[str, deque[str]] = field(default_factory=dict)  # with the charges made since
    seen: set[str] = field(default_factory=set)


@lru_cache(maxsize=4096)
def _guesses_in(run_id: str) -> _Guesses:
    return _Guesses()


def note(budget: ToolBudget, rules: Rules, offered: list[str]) -> str | None:
    """The block that shows the model its count."""
    return wording.block(budget, rules, offered) if budget and rules["show_tool_budget"] else None


def watches(offered: list[str], scope: Scope, body: Json) -> bool:
    """Called as a model request is made. Says whether its reply must go through `admit`."""
    known.remember_offer(scope.run_id, offered)
    guesses = _guesses_in(scope.run_id)
    guesses.charged.clear()
    if any(call.name not in guesses.seen for call in list(guesses.left)):
        _find_answered(guesses, session.encode(body))
    dispatched = known.dispatched_by_framework()
    return not (dispatched and all(name in dispatched for name in offered))


def _find_answered(guesses: _Guesses, request: bytes) -> None:
    """A request that names a call carries its result. Other calls may still be on their way."""
    left, guesses.left = list(guesses.left), deque(maxlen=_MAX_TRACKED)
    for call in left:
        if call.id.encode(errors="replace") not in request:
            guesses.left.append(call)
        elif call.name not in guesses.seen:
            guesses.unseen[call.name] += 1


async def admit(mode: Mode, scope: Scope, calls: list[ToolCall]) -> None:
    """Charge all of these calls, or raise BudgetExhausted and charge none."""
    rules, guesses = await session.current().rules(mode), _guesses_in(scope.run_id)
    made: list[tuple[str, str]] = []
    try:
        for call in calls:
            if due := await _due_here(mode, scope, call, rules):
                key = keys.digest(scope.run_id, call.name, call.id or session.new_id())
                charge = await charges.charge(mode, scope, *due, key)
                session.raise_if_refused(charge.decision)
                made.append((call.name, charge.id))
    except BaseException:
        for _, charge_id in made:
            charges.refund(charge_id)
        raise
    for name, charge_id in made:
        if (since_doubt := guesses.doubted.get(name)) is not None:
            since_doubt.append(charge_id)
        else:
            guesses.charged.setdefault(name, []).append(charge_id)


def hand_over(run_id: str, name: str) -> None:
    """An adapter or decorator has a call of this tool in hand, and will charge it itself."""
    if name in known.dispatched_by_framework():
        return
    guesses = _guesses_in(run_id)
    guesses.seen.add(name)
    for charge_id in guesses.doubted.pop(name, ()):
        charges.refund(charge_id)
    if charged := guesses.charged.get(name):
        charges.refund(charged.pop())


async def _due_here(
    mode: Mode, scope: Scope, call: ToolCall, rules: Rules
) -> tuple[str, Effect] | None:
    """The name and effect to charge a call under, unless it is free or is left to another."""
    expected = known.find(call.name)
    tool = expected or Tool(call.name)
    if call.name in known.dispatched_by_framework() or effect_of(tool, rules) == "read":
        return None
    if expected:
        guesses = _guesses_in(scope.run_id)
        if call.name in guesses.seen:
            return None
        if unseen := guesses.unseen.pop(call.name, 0):
            await _charge_late(mode, scope, call.name, classify(tool, rules), unseen)
        if call.name not in guesses.doubted:
            guesses.left.append(call)
            return None
    elif not known.may_have_offered(scope.run_id, call.name):
        return _NOT_OFFERED, effect_of(tool, rules) or "destructive"
    return call.name, classify(tool, rules)


async def _charge_late(mode: Mode, scope: Scope, name: str, effect: Effect, calls: int) -> None:
    log.warning(
        "The model was given a result of the tool %r, but no decorator or adapter saw it run. "
        "Outlay now charges its calls as the model asks for them.",
        name,
    )
    since_doubt = _guesses_in(scope.run_id).doubted.setdefault(name, deque(maxlen=_MAX_TRACKED))
    for _ in range(calls):
        key = keys.digest(session.new_id())
        charge = await charges.charge(mode, scope, name, effect, key, already_made=True)
        since_doubt.append(charge.id)
