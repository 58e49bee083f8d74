"""One tool call, from classifying it to recording it, whichever layers it passes through."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

from outlay import hooks, scopes, session, settings, spans
from outlay.errors import BudgetExhausted, ConfigError
from outlay.modes import Mode
from outlay.protocol import Effect, Rules
from outlay.tools import charges, gate, keys, known, notices
from outlay.tools.effects import Tool, classify
from outlay.tools.notices import ToolRefusal

log = logging.getLogger("outlay")

T = TypeVar("T")
Layer = Literal["framework", "dispatcher", "decorator", "mcp"]

_UNGUARDED_RUN = session.new_id()


@dataclass
class Operation:
    """A tool call under way."""

    tool: Tool
    effect: Effect
    arguments: Mapping[str, Any]
    run_id: str
    layers: list[Layer]  # that it has reached, outermost first
    span: spans.Span = spans.NO_SPAN
    charge_ids: list[str] = field(default_factory=list)  # one at most; popping it is atomic
    is_capped: bool = False
    has_acted: bool = False  # an inner layer's call has returned

    @cached_property
    def key(self) -> str:
        return keys.key_for(self.run_id, self.tool, self.arguments)

    def refund(self, why: str) -> None:
        while self.charge_ids:
            charges.refund(self.charge_ids.pop())
            self.span.set({"outlay.tool.refunded": why})

    def covers(self, layer: Layer, tool: Tool) -> bool:
        """Whether a call made inside this one is the same call, seen again. A repeat is not."""
        if layer in self.layers:
            return False
        if layer == "mcp" and self.tool.over_mcp:
            return True
        if tool.function is not None and tool.function is self.tool.function:
            return True
        return self.effect != "read" and tool.name == self.tool.name


class Paused(Exception):
    """Raised around the outcome of a call that stopped before acting, and will be made again."""

    def __init__(self, outcome: Any) -> None:
        self.outcome = outcome


_running: ContextVar[Operation | None] = ContextVar("outlay_operation", default=None)


def is_guarded() -> bool:
    return hooks.is_active() or bool(settings.variable("OUTLAY_URL"))


async def current_rules(mode: Mode) -> Rules:
    return await session.current().rules(mode)


async def perform(
    mode: Mode,
    layer: Layer,
    tool: Tool,
    arguments: Mapping[str, Any],
    execute: Callable[[Operation], Awaitable[T]],
    call_id: str | None = None,
) -> T | ToolRefusal:
    """Charge the call and execute it, or return the refusal that the model is to get."""
    outer = _running.get()
    if outer and outer.covers(layer, tool):
        outer.layers.append(layer)
        return await _execute(outer, layer, execute)
    if not is_guarded():
        return await _execute(
            Operation(tool, "read", arguments, _UNGUARDED_RUN, [layer]), layer, execute
        )

    scope = await scopes.resolve(mode)
    rules = await current_rules(mode)
    operation = Operation(tool, classify(tool, rules), arguments, scope.run_id, [layer])
    gate.hand_over(scope.run_id, tool.name)
    with _span_of(operation, call_id) as operation.span:
        if operation.effect != "read" and (refusal := await _charge(mode, scope, operation, rules)):
            return refusal
        # A model call that the tool makes is not the framework's, whatever tools it offers.
        with known.expecting() if known.dispatched_by_framework() else nullcontext():
            return await _execute(operation, layer, execute)


async def turn_away(mode: Mode, name: str) -> None:
    """A call with unfit arguments came this way, and does not run, so nobody is to charge it."""
    if is_guarded():
        gate.hand_over((await scopes.resolve(mode)).run_id, name)


async def _charge(
    mode: Mode, scope: scopes.Scope, operation: Operation, rules: Rules
) -> ToolRefusal | None:
    tool, effect = operation.tool, operation.effect
    charge = await charges.charge(mode, scope, tool.name, effect, operation.key)
    operation.span.set({"outlay.tool.key": operation.key})
    if charge.granted:
        operation.charge_ids.append(charge.id)
        operation.is_capped = keys.is_capped(charge.decision)
        return None
    error = BudgetExhausted(**charge.decision["refusal"])
    operation.span.fail(error)
    log.warning("Outlay refused the tool %r in run %r. %s", tool.name, scope.run_id, error)
    return notices.refusal(tool, effect, charge.decision, rules, scope.run_id)


async def _execute(
    operation: Operation, layer: Layer, execute: Callable[[Operation], Awaitable[T]]
) -> T:
    is_outermost = operation.layers[0] == layer
    token = _running.set(operation)
    try:
        result = await execute(operation)
    except Paused as paused:
        outcome = paused.outcome
    else:
        operation.has_acted = True
        return result
    finally:
        _running.reset(token)
    if not is_outermost:
        operation.layers.remove(layer)
    elif not operation.has_acted:
        operation.refund("paused")
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome  # type: ignore[no-any-return]


def _span_of(operation: Operation, call_id: str | None) -> AbstractContextManager[spans.Span]:
    if not spans.tracing():
        return nullcontext(spans.NO_SPAN)
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": operation.tool.name,
        "gen_ai.tool.call.id": call_id,
        "outlay.run.id": operation.run_id,
        "outlay.tool.effect": operation.effect,
    }
    return spans.current(f"execute_tool {operation.tool.name}", attributes)


def _current(caller: str) -> Operation:
    if operation := _running.get():
        return operation
    raise ConfigError(
        f"outlay.{caller}() works only while a tool runs. Put `@outlay.tool(effect=...)` on the "
        "tool's function."
    )


def operation_key() -> str:
    """The running tool call's key: the same on every retry of it, and after a restart."""
    return _current("operation_key").key


def mark_duplicate() -> None:
    """Report that the effect had already been applied under this key, which refunds the call."""
    _current("mark_duplicate").refund("duplicate")
