"""The scopes that code opens: `thread`, `run` and `subagent`."""

import inspect
import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, TypeVar, Unpack

from outlay import scopes, session, spans
from outlay.errors import BudgetExhausted, ConfigError
from outlay.limits import Limits, checked_attributes, checked_limits, checked_text
from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking
from outlay.protocol import ScopeKind, ScopeSpec
from outlay.scopes import generators, placement
from outlay.scopes.opening import Visit, open_scope, refusal_in

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    status: Literal["ok", "budget_exhausted"]
    value: T | None = None
    budget: BudgetExhausted | None = None


class Block:
    """A scope that is not open yet. `with` lets a refusal propagate; `call` returns it."""

    def __init__(self, spec: ScopeSpec, model: str | None) -> None:
        self.id = spec["id"]
        self._spec = spec
        self._model = model
        # Several threads or tasks may be inside one block at once.
        self._exits: dict[placement.Placement | None, ExitStack] = {}

    def __enter__(self) -> Self:
        visit = run_blocking(self._open(BLOCKING))
        return self._occupy(visit, scopes.inside(visit.scope))

    async def __aenter__(self) -> Self:
        visit = await self._open(ASYNC)
        return self._occupy(visit, scopes.inside(visit.scope))

    def __exit__(self, *failure: Any) -> None:
        exits = self._exits.pop(placement.current(), None) or self._exits.popitem()[1]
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

    async def _open(self, mode: Mode) -> Visit:
        return await open_scope(mode, self._spec, self._model)

    def _occupy(self, visit: Visit, place: placement.Placement) -> Self:
        exits = self._exits[place] = ExitStack()
        exits.push(visit)
        exits.enter_context(place)
        # OpenTelemetry's current span cannot be kept from a generator's consumer.
        if not isinstance(place, placement.GeneratorPlacement):
            exits.enter_context(self._span(visit))
        return self

    def _span(self, visit: Visit) -> Any:
        attributes = {"outlay.run.id": visit.scope.run_id or None, "outlay.scope.id": self.id}
        return spans.current(f"outlay.{self._spec['kind']}", attributes)

    async def _call(
        self, mode: Mode, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Outcome[Any]:
        try:
            with ExitStack() as exits:
                visit = exits.enter_context(await self._open(mode))
                with visit.inside(), self._span(visit):
                    value = await _completed(mode, function(*args, **kwargs))
                if inspect.isgenerator(value) or inspect.isasyncgen(value):
                    exits.pop_all()
                    value = _kept_in(visit, value)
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


def _kept_in(visit: Visit, generator: Any) -> Any:
    async def begin(_: Mode) -> Visit:
        return visit

    keep = generators.kept if inspect.isgenerator(generator) else generators.kept_async
    kept = keep(generator, begin)
    weakref.finalize(kept, visit.end, GeneratorExit())  # in case it is never started
    return kept


def _block(
    kind: ScopeKind,
    scope_id: object,
    name: object,
    attributes: Mapping[str, object] | None,
    model: str | None,
    limits: Limits,
) -> Block:
    text = session.new_id() if scope_id is None else checked_text(f"A {kind}'s id", scope_id)
    spec = ScopeSpec(kind=kind, id=text)
    if name is not None:
        spec["name"] = checked_text(f"A {kind}'s name", name)
    if attributes:
        spec["attributes"] = checked_attributes(attributes)
    if checked := checked_limits(limits):
        spec["limits"] = checked
    return Block(spec, model if model is None else checked_text(f"A {kind}'s model", model))


def thread(
    id: object = None,
    *,
    name: str | None = None,
    attributes: Mapping[str, object] | None = None,
    model: str | None = None,
    **limits: Unpack[Limits],
) -> Block:
    """A conversation or ticket. Its counts last for its whole life, across runs and restarts."""
    return _block("thread", id, name, attributes, model, limits)


def run(
    id: object = None,
    *,
    name: str | None = None,
    attributes: Mapping[str, object] | None = None,
    model: str | None = None,
    **limits: Unpack[Limits],
) -> Block:
    """One piece of work. Opening it for the first time takes a turn."""
    return _block("run", id, name, attributes, model, limits)


def subagent(
    name: str | None = None,
    *,
    id: object = None,
    attributes: Mapping[str, object] | None = None,
    model: str | None = None,
    **limits: Unpack[Limits],
) -> Block:
    """A worker. The same name under the same parent resumes its counts, unless `id` differs."""
    return _block("subagent", name if id is None else id, name, attributes, model, limits)


async def _take_turn(mode: Mode) -> None:
    await scopes.take_turn(mode, await scopes.resolve(mode), session.new_id())


def turn() -> None:
    """Take another turn: one more input that the agent answers."""
    run_blocking(_take_turn(BLOCKING))


async def aturn() -> None:
    await _take_turn(ASYNC)


async def _remaining(mode: Mode) -> dict[str, int]:
    scope = await scopes.resolve(mode)
    reply = await session.current().ask(mode, {"op": "remaining"}, scope)
    left: dict[str, int] = reply["remaining"]
    return left


def remaining() -> dict[str, int]:
    """By limit name, the least that any enforced budget has left. Unlimited ones are absent."""
    return run_blocking(_remaining(BLOCKING))


async def aremaining() -> dict[str, int]:
    return await _remaining(ASYNC)
