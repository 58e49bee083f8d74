"""Charges the tool calls in a model's reply that no adapter or decorator will see.

A framework's adapter says for certain what it will dispatch. For a decorator, a dispatcher, an MCP
session or a LangChain tool there is only the name to go by, so a wrong guess is put right:

- Charged here, then seen by one of them: this charge is given back, and theirs stands.
- Left to one of them, never seen, and asked for again in a later reply: the earlier calls are
  charged late, and that name is charged here for the rest of the run, or until one does see it.
"""

import logging
from collections import Counter, deque
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache

from outlay import scopes, session
from outlay.formats.base import ToolCall
from outlay.protocol import Effect, Rules, ToolBudget
from outlay.scopes import Scope
from outlay.tools import charges, keys, known, wording
from outlay.tools.effects import Tool, classify, effect_of
from outlay.waiting import Mode

log = logging.getLogger("outlay")

# The ledger stores no text that the model wrote, and so no name that it made up.
_NOT_OFFERED = "(not offered)"
_MAX_DOUBTED = 1000


@dataclass(slots=True)
class _Exchange:
    """The latest request and reply of one thread or task. Counts are by run and tool."""

    unseen_before: Counter[tuple[str, str]] = field(default_factory=Counter)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    charged: dict[tuple[str, str], list[str]] = field(default_factory=dict)


@dataclass(slots=True)
class _Guesses:
    """How leaving tools to others has turned out in one run."""

    right: set[str] = field(default_factory=set)
    doubted: dict[str, deque[str]] = field(default_factory=dict)  # with the charges made since


_exchange: ContextVar[_Exchange | None] = ContextVar("outlay_exchange", default=None)


@lru_cache(maxsize=4096)
def _guesses_in(run_id: str) -> _Guesses:
    return _Guesses()


def note(budget: ToolBudget, rules: Rules, offered: list[str]) -> str | None:
    """The block that shows the model its count."""
    return wording.block(budget, rules, offered) if budget and rules["show_tool_budget"] else None


def watches(offered: list[str]) -> bool:
    """Called as a model request is made. Says whether its reply must go through `admit`."""
    known.remember_offer(offered)
    dispatched = known.dispatched_by_framework()
    if dispatched and all(name in dispatched for name in offered):
        return False
    exchange = _Exchange()
    if (last := _exchange.get()) and (last.left or last.unseen_before):
        exchange.unseen_before = Counter(
            {
                (run_id, name): count
                for (run_id, name), count in (last.unseen_before + last.left).items()
                if name in offered and scopes.current().run_id in ("", run_id)
            }
        )
    _exchange.set(exchange)
    return True


async def admit(mode: Mode, scope: Scope, calls: list[ToolCall]) -> None:
    """Charge all of these calls, or raise BudgetExhausted and charge none."""
    rules = await session.current().rules(mode)
    exchange, guesses = _exchange.get() or _Exchange(), _guesses_in(scope.run_id)
    made: list[tuple[str, str]] = []
    try:
        for call in calls:
            if due := await _due_here(mode, scope, call.name, rules, exchange):
                key = keys.digest(scope.run_id, call.name, call.id or session.new_id())
                charge = await charges.charge(mode, scope, *due, key)
                session.raise_if_refused(charge.decision)
                made.append((call.name, charge.id))
    except BaseException:
        for _, charge_id in made:
            charges.refund(charge_id)
        raise
    for name, charge_id in made:
        if name in guesses.doubted:
            guesses.doubted[name].append(charge_id)
        else:
            exchange.charged.setdefault((scope.run_id, name), []).append(charge_id)


def hand_over(run_id: str, name: str) -> None:
    """An adapter or decorator has a call of this tool in hand, and will charge it itself."""
    if name in known.dispatched_by_framework():
        return
    guesses = _guesses_in(run_id)
    guesses.right.add(name)
    for charge_id in guesses.doubted.pop(name, ()):
        charges.refund(charge_id)
    if (exchange := _exchange.get()) and (charged := exchange.charged.get((run_id, name))):
        charges.refund(charged.pop())


async def _due_here(
    mode: Mode, scope: Scope, name: str, rules: Rules, exchange: _Exchange
) -> tuple[str, Effect] | None:
    """The name and effect to charge a call under, unless it is free or is left to another."""
    tool = known.find(name)
    if name in known.dispatched_by_framework() or effect_of(tool, rules) == "read":
        return None
    if known.declarations(name) and not await _doubts(mode, scope, tool, rules, exchange):
        exchange.left[scope.run_id, name] += 1
        return None
    if known.latest_offer(including=name) is None and known.latest_offer():
        return _NOT_OFFERED, effect_of(tool, rules) or "destructive"
    return name, classify(tool, rules)


async def _doubts(mode: Mode, scope: Scope, tool: Tool, rules: Rules, exchange: _Exchange) -> bool:
    """Whether calls by this name seem to go round whatever declared it."""
    guesses = _guesses_in(scope.run_id)
    unseen = exchange.unseen_before.pop((scope.run_id, tool.name), 0)
    if tool.name in guesses.right:
        return False
    if unseen:
        log.warning(
            "The model asked for the tool %r earlier, but no decorator or adapter saw it run. "
            "Outlay now charges its calls as the model asks for them.",
            tool.name,
        )
        late = guesses.doubted.setdefault(tool.name, deque(maxlen=_MAX_DOUBTED))
        for _ in range(unseen):
            key, effect = keys.digest(session.new_id()), classify(tool, rules)
            charge = await charges.charge(mode, scope, tool.name, effect, key, already_made=True)
            late.append(charge.id)
    return tool.name in guesses.doubted
