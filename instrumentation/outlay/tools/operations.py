"""One tool call, from classifying it to recording it, whichever layers it passes through."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, TypeVar

from outlay.client.messages import Client
from outlay.errors import BudgetExhausted, ConfigError
from outlay.formats.memory import BoundedTable
from outlay.modes import CallVariable, Mode
from outlay.protocol import Effect, new_id
from outlay.scopes.path import ScopePath
from outlay.scopes.process import Scopes
from outlay.tools import notices
from outlay.tools.charges import Charge, Unclaimed, charge_message, refund
from outlay.tools.control import ControlTools
from outlay.tools.gate import Gate
from outlay.tools.keys import KEY_PARAMETER, key_for
from outlay.tools.known import TABLE_SIZE, KnownTools, Registry, Tool
from outlay.tools.notices import ToolRefusal
from outlay.tracing import NO_SPAN, Span, Tracer

log = logging.getLogger("outlay")

T = TypeVar("T")
# The places that can see a tool call. One call may pass through several, and is charged once.
Layer = Literal["framework", "dispatcher", "decorator", "mcp"]


@dataclass
class Operation:
    """A tool call under way."""

    client: Client
    tool: Tool
    effect: Effect
    arguments: Mapping[str, Any]
    run_id: str
    layers: list[Layer]  # that it has reached, outermost first
    span: Span = NO_SPAN
    # There is at most one. It is in a list because popping it is atomic.
    charge_ids: list[str] = field(default_factory=list)
    is_capped: bool = False  # an enforced tool cap applies, or might
    has_acted: bool = False  # an inner layer's call has returned
    answers_model: bool = False  # a model asked for it, and will be given its result
    count: str = ""  # what the model is to be told of its tool budget

    @cached_property
    def key(self) -> str:
        return key_for(self.run_id, self.tool, self.arguments)

    def count_for(self, layer: Layer) -> str:
        """The count for this layer to put in the result. Only the outermost layer gets one."""
        return self.count if self.charge_ids and layer == self.layers[0] else ""

    def refund(self, why: str) -> None:
        while self.charge_ids:
            refund(self.client, self.charge_ids.pop())
            self.span.set({"outlay.tool.refunded": why})

    def covers(self, layer: Layer, tool: Tool) -> bool:
        """Whether a call that is made inside this one is the same call, seen by another layer."""
        if layer in self.layers:
            return False
        if layer == "mcp" and self.tool.over_mcp:
            return True
        if tool.function is not None and tool.function is self.tool.function:
            return True
        return self.effect != "read" and tool.name == self.tool.name


def _can_stand(charge: Charge, path: ScopePath, operation: Operation) -> bool:
    """Whether the charge made at the reply is the one that this layer would make."""
    message = charge.message
    is_same = (message["tool"], message["effect"]) == (operation.tool.name, operation.effect)
    return is_same and not charge.is_past_cap and charge.path.scopes == path.scopes


class Paused(Exception):
    """Raised around the outcome of a call that stopped before acting, and will be made again."""

    def __init__(self, outcome: Any) -> None:
        self.outcome = outcome


class Tools:
    """The tool calls of one process."""

    def __init__(
        self, scopes: Scopes, tracer: Tracer, declared: Registry, control: ControlTools
    ) -> None:
        self.scopes, self.client, self.tracer = scopes, scopes.client, tracer
        self.known = KnownTools(declared)
        self.unclaimed = Unclaimed(self.client)
        self.gate = Gate(self.client, self.known, control, self.unclaimed)
        # A task that a tool starts keeps its key, but only the call itself covers other layers.
        self._latest = ContextVar[Operation | None]("outlay_operation", default=None)
        self._running = CallVariable[Operation]("outlay_running_operation")
        self._unguarded_run = new_id()
        self._logged_refusals = BoundedTable[bool](TABLE_SIZE)  # by run and tool
        self._was_capped = True  # when the sidecar last said

    def after_fork(self) -> None:
        self.unclaimed.clear()  # the parent keeps the charges that it made

    async def perform(
        self,
        mode: Mode,
        layer: Layer,
        tool: Tool,
        arguments: Mapping[str, Any],
        execute: Callable[[Operation], Awaitable[T]],
        call_id: str | None = None,
    ) -> T | ToolRefusal:
        """Charge the call and execute it, or return the refusal that the model is to get."""
        outer = self._running.get()
        if outer and outer.covers(layer, tool):
            outer.layers.append(layer)
            return await self._execute(outer, layer, execute)
        if layer in ("decorator", "dispatcher") and not self.client.is_configured:
            # A program that uses Outlay's decorator must still run without Outlay.
            free = Operation(self.client, tool, "read", arguments, self._unguarded_run, [layer])
            return await self._execute(free, layer, execute)

        path = await self.scopes.resolve(mode)
        known = self.known
        effect = known.classify(tool, await self.client.rules(mode))
        operation = Operation(self.client, tool, effect, arguments, path.run_id, [layer])
        claimed = self._claim(path, tool.name, call_id)
        operation.answers_model = claimed is not None or layer == "framework"
        if claimed and not _can_stand(claimed, path, operation):
            self.unclaimed.give_back(claimed)
            claimed = None
        with self._span(operation, call_id) as operation.span:
            if effect != "read" and (refusal := await self._charge(mode, path, operation, claimed)):
                return refusal
            # A model call that the tool makes is not the framework's, whatever tools it offers.
            with known.expecting() if known.dispatched_by_framework() else nullcontext():
                return await self._execute(operation, layer, execute)

    async def skip(self, mode: Mode, name: str) -> None:
        """A call will not run because its arguments are wrong, so its charge is given back."""
        if self.client.is_configured:
            path = await self.scopes.resolve(mode)
            if claimed := self._claim(path, name):
                self.unclaimed.give_back(claimed)

    def running(self, asked_by: str) -> Operation:
        if operation := self._latest.get():
            return operation
        raise ConfigError(
            f"outlay.{asked_by}() works only while a tool runs. Put `@outlay.tool(effect=...)` on "
            "the tool's function."
        )

    async def may_supply_key(self, mode: Mode, name: str) -> bool:
        """Whether the policy lets Outlay take an undecorated tool's key over from the model."""
        effect = self.known.effect_in_policy(name, await self.client.rules(mode))
        return effect in ("write", "destructive")

    async def supplies_key(self, mode: Mode, name: str, schema: Mapping[str, Any] | None) -> bool:
        """Whether to hide this tool's key from the model. With no tool cap it is left as it is."""
        if KEY_PARAMETER not in (schema or {}).get("properties", ()):
            return False
        if not await self.may_supply_key(mode, name):
            return False
        # An outage must not change the tools, which caches and signatures cover.
        if left := await self.client.remaining_or_fail_open(mode, await self.scopes.resolve(mode)):
            self._was_capped = bool(left["tools"])
            return bool(left["tools"])
        return self._was_capped

    async def budget_text(self, mode: Mode) -> str:
        path = await self.scopes.resolve(mode)
        if not (budget := (await self.client.remaining(mode, path))["tools"]):
            return ""
        rules = await self.client.rules(mode)
        return notices.budget_text(budget, rules, self.known.latest_offer(path.run_id))

    def _claim(self, path: ScopePath, name: str, call_id: str | None = None) -> Charge | None:
        if name in self.known.dispatched_by_framework():
            return None  # the gate left this call alone, so any charge is some other loop's
        return self.unclaimed.claim(path, name, call_id)

    async def _charge(
        self, mode: Mode, path: ScopePath, operation: Operation, claimed: Charge | None
    ) -> ToolRefusal | None:
        tool, effect, rules = operation.tool, operation.effect, await self.client.rules(mode)
        if claimed:
            message, decision = claimed.message, claimed.decision
            self.client.tell({"op": "claim_tool", "id": message["id"], "key": operation.key})
        else:
            message = charge_message(tool.name, effect, operation.key)
            decision = await self.client.decide(mode, message, path)
        operation.span.set({"outlay.tool.key": operation.key})
        if decision["decision"] == "granted":
            operation.charge_ids.append(message["id"])
            budget = decision.get("tools")
            operation.is_capped = bool(budget or decision.get("failed_open"))
            if budget and operation.answers_model and rules["show_tool_budget"]:
                offered = self.known.latest_offer(path.run_id, including=tool.name)
                operation.count = notices.budget_text(budget, rules, offered)
            return None
        error = BudgetExhausted(**decision["refusal"])
        operation.span.fail(error)
        if not self._logged_refusals.get((path.run_id, tool.name)):
            self._logged_refusals.put((path.run_id, tool.name), True)
            log.warning("Outlay refused the tool %r in run %r. %s", tool.name, path.run_id, error)
        return notices.refusal(self.known, tool, effect, decision, rules, path.run_id)

    async def _execute(
        self, operation: Operation, layer: Layer, execute: Callable[[Operation], Awaitable[T]]
    ) -> T:
        is_outermost = operation.layers[0] == layer
        token = self._latest.set(operation)
        try:
            result: T = await self._running.during(operation, partial(execute, operation))
        except Paused as paused:
            outcome = paused.outcome
        else:
            operation.has_acted = True
            return result
        finally:
            self._latest.reset(token)
        if not is_outermost:
            operation.layers.remove(layer)
        elif not operation.has_acted:
            operation.refund("paused")
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def _span(self, operation: Operation, call_id: str | None) -> AbstractContextManager[Span]:
        if not self.tracer.is_on:
            return nullcontext(NO_SPAN)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": operation.tool.name,
            "gen_ai.tool.call.id": call_id,
            "outlay.run.id": operation.run_id,
            "outlay.tool.effect": operation.effect,
        }
        return self.tracer.current(f"execute_tool {operation.tool.name}", attributes)
