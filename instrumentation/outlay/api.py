"""The functions that a program calls: scopes, turns, what is left, and tools."""

import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypeVar, Unpack, overload

from outlay import hooks
from outlay.errors import BudgetExhausted, ConfigError
from outlay.hooks.context.tasks import inside_callers_block
from outlay.limits import Limits, checked_attributes, checked_limits, checked_text
from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking
from outlay.protocol import Effect, Scope, ScopeKind, new_id
from outlay.runtime import runtime
from outlay.scopes import current, generators
from outlay.scopes.opening import OpenScopes, open_scope, refusal_in
from outlay.scopes.process import Scopes
from outlay.tools import approval
from outlay.tools.decorator import Function, decorator
from outlay.tools.dispatcher import Dispatcher
from outlay.tools.known import REQUEST_BUDGET
from outlay.tools.operations import Tools

T = TypeVar("T")


def _turn_on() -> None:
    """Limits that are set in code must bind even where nothing turned the guard on at start-up."""
    if not runtime.client.is_started and (runtime.client.is_configured or hooks.is_active()):
        runtime.client.start()
        hooks.activate()


def _scopes() -> Scopes:
    _turn_on()
    return runtime.scopes


def _tools() -> Tools:
    _turn_on()
    return runtime.tools


# Scopes


@dataclass(frozen=True)
class Outcome(Generic[T]):
    status: Literal["ok", "budget_exhausted"]
    value: T | None = None
    budget: BudgetExhausted | None = None


class PendingScope:
    """A scope that is not open yet. `with` lets a refusal propagate; `call` returns it."""

    def __init__(self, scope: Scope, model: str | None) -> None:
        self.id = scope["id"]
        self._scope = scope
        self._model = model
        # Several threads or tasks may be inside it at once.
        self._exits: dict[current.Inside | None, ExitStack] = {}

    def __enter__(self) -> Self:
        opened = run_blocking(self._open(BLOCKING))
        return self._enter(opened, inside_callers_block(opened.path))

    async def __aenter__(self) -> Self:
        opened = await self._open(ASYNC)
        return self._enter(opened, inside_callers_block(opened.path))

    def __exit__(self, *failure: Any) -> None:
        exits = self._exits.pop(current.innermost(), None) or self._exits.popitem()[1]
        exits.__exit__(*failure)

    async def __aexit__(self, *failure: Any) -> None:
        self.__exit__(*failure)

    def call(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Outcome[T]:
        """A generator that the function returns stays in the scope, and raises its refusals."""
        return run_blocking(self._call(BLOCKING, function, args, kwargs))

    async def acall(
        self, function: Callable[..., Awaitable[T] | T], /, *args: Any, **kwargs: Any
    ) -> Outcome[T]:
        return await self._call(ASYNC, function, args, kwargs)

    async def _open(self, mode: Mode) -> OpenScopes:
        return await open_scope(mode, _scopes(), self._scope, self._model)

    def _enter(self, opened: OpenScopes, block: current.Inside) -> Self:
        exits = self._exits[block] = ExitStack()
        exits.push(opened)
        exits.enter_context(block)
        # A span that is made current in a generator would leak to the generator's consumer.
        if not isinstance(block, current.InsideGenerator):
            exits.enter_context(self._span(opened))
        return self

    def _span(self, opened: OpenScopes) -> Any:
        attributes = {"outlay.run.id": opened.path.run_id or None, "outlay.scope.id": self.id}
        return runtime.tracer.current(f"outlay.{self._scope['kind']}", attributes)

    async def _call(
        self, mode: Mode, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Outcome[Any]:
        try:
            with ExitStack() as exits:
                opened = exits.enter_context(await self._open(mode))
                with opened.inside(), self._span(opened):
                    value = await _completed(mode, function(*args, **kwargs))
                if inspect.isgenerator(value) or inspect.isasyncgen(value):
                    exits.pop_all()
                    value = _kept_in(opened, value)
                return Outcome("ok", value)
        except (BudgetExhausted, ExceptionGroup) as error:
            if refusal := refusal_in(error):
                return Outcome("budget_exhausted", budget=refusal)
            raise


async def _completed(mode: Mode, value: Any) -> Any:
    if not mode.blocking:
        return await value if inspect.isawaitable(value) else value
    if inspect.iscoroutine(value):
        value.close()
        raise ConfigError(
            f"{value.__qualname__} is async, and would run after its scope had closed. "
            "Use `await scope.acall(...)`."
        )
    return value


def _kept_in(opened: OpenScopes, generator: Any) -> Any:
    async def already_open(_: Mode) -> OpenScopes:
        return opened

    keep = generators.in_scope if inspect.isgenerator(generator) else generators.in_scope_async
    kept = keep(generator, already_open)
    weakref.finalize(kept, opened.close, GeneratorExit())  # in case it is never started
    return kept


def _pending(
    kind: ScopeKind,
    scope_id: object,
    name: object,
    attributes: Mapping[str, object] | None,
    model: str | None,
    limits: Limits,
) -> PendingScope:
    text = new_id() if scope_id is None else checked_text(f"A {kind}'s id", scope_id)
    scope = Scope(kind=kind, id=text)
    if name is not None:
        scope["name"] = checked_text(f"A {kind}'s name", name)
    if attributes:
        scope["attributes"] = checked_attributes(attributes)
    if checked := checked_limits(limits):
        scope["limits"] = checked
    return PendingScope(scope, model if model is None else checked_text(f"A {kind}'s model", model))


def thread(
    id: object = None,
    *,
    name: str | None = None,
    attributes: Mapping[str, object] | None = None,
    model: str | None = None,
    **limits: Unpack[Limits],
) -> PendingScope:
    """A conversation or ticket. Its counts last for its whole life, across runs and restarts."""
    return _pending("thread", id, name, attributes, model, limits)


def run(
    id: object = None,
    *,
    name: str | None = None,
    attributes: Mapping[str, object] | None = None,
    model: str | None = None,
    **limits: Unpack[Limits],
) -> PendingScope:
    """One piece of work. Opening it for the first time takes a turn."""
    return _pending("run", id, name, attributes, model, limits)


def subagent(
    name: str | None = None,
    *,
    id: object = None,
    attributes: Mapping[str, object] | None = None,
    model: str | None = None,
    **limits: Unpack[Limits],
) -> PendingScope:
    """A worker. The same name under the same parent resumes its counts, unless `id` differs."""
    return _pending("subagent", name if id is None else id, name, attributes, model, limits)


async def _take_turn(mode: Mode) -> None:
    scopes = _scopes()
    await scopes.take_turn(mode, await scopes.resolve(mode), new_id())


def turn() -> None:
    """Take another turn: one more input that the agent answers."""
    run_blocking(_take_turn(BLOCKING))


async def aturn() -> None:
    await _take_turn(ASYNC)


async def _remaining(mode: Mode) -> dict[str, int]:
    scopes = _scopes()
    return (await scopes.client.remaining(mode, await scopes.resolve(mode)))["remaining"]


def remaining() -> dict[str, int]:
    """By limit name, the least that any enforced budget has left. Unlimited ones are absent."""
    return run_blocking(_remaining(BLOCKING))


async def aremaining() -> dict[str, int]:
    return await _remaining(ASYNC)


# Tools


@overload
def tool(function: Callable[..., T], /) -> Callable[..., T]: ...
@overload
def tool(
    *, effect: Effect | None = None, name: str | None = None, key: Function | None = None
) -> Callable[[Callable[..., T]], Callable[..., T]]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    effect: Effect | None = None,
    name: str | None = None,
    key: Function | None = None,
) -> Any:
    """Charge a function's calls to the tool budget. At zero it returns the refusal, unrun.

    `name` is what the model calls it, if that is not the function's name. `key` takes any of its
    arguments by name, and returns what makes two calls the same action.
    """
    decorate = decorator(_tools, runtime.declared_tools, effect, name, key)
    return decorate if function is None else decorate(function)


def dispatcher(tools: Mapping[str, Function] | Iterable[Function]) -> Dispatcher:
    """The dispatch function for these tools. Make it before the first model request."""
    by_mode: dict[Mode, Function] = {BLOCKING: request_budget, ASYNC: arequest_budget}
    return Dispatcher(_tools, runtime.declared_tools, tools, by_mode)


def operation_key() -> str:
    """The running tool call's key: the same on every retry of it, and after a restart."""
    return runtime.tools.running("operation_key").key


def mark_duplicate() -> None:
    """Report that the effect had already been applied under this key, which refunds the call."""
    runtime.tools.running("mark_duplicate").refund("duplicate")


def budget_block() -> str:
    """The text that shows the model its tool budget. It is empty if no tool cap applies."""
    return run_blocking(_tools().budget_text(BLOCKING))


async def abudget_block() -> str:
    return await _tools().budget_text(ASYNC)


def request_budget(
    reason: str, amount: int = 1, effect: Literal["write", "destructive"] = "write"
) -> str:
    """Ask for more write or destructive tool calls, and wait until that is approved or denied."""
    arguments = {"reason": reason, "amount": amount, "effect": effect}
    return run_blocking(approval.request_budget(BLOCKING, _tools(), arguments))


async def arequest_budget(
    reason: str, amount: int = 1, effect: Literal["write", "destructive"] = "write"
) -> str:
    """Ask for more write or destructive tool calls, and wait until that is approved or denied."""
    arguments = {"reason": reason, "amount": amount, "effect": effect}
    return await approval.request_budget(ASYNC, _tools(), arguments)


# The SDKs' tool runners name a tool after its function.
arequest_budget.__name__ = REQUEST_BUDGET
