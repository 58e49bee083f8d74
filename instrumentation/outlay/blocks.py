"""The scopes that code opens: `thread`, `run` and `subagent`."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Generic, Literal, Self, TypeVar, Unpack

from outlay import scopes, session, spans
from outlay.errors import BudgetExhausted
from outlay.limits import Limits, checked_attributes, checked_limits, checked_text
from outlay.protocol import Message, ScopeKind, ScopeSpec
from outlay.scopes import Scope
from outlay.waiting import ASYNC, BLOCKING, Mode, run_blocking

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    status: Literal["ok", "budget_exhausted"]
    value: T | None = None
    budget: BudgetExhausted | None = None


async def open_scope(mode: Mode, spec: ScopeSpec, model: str | None = None) -> Scope:
    """Open or resume a scope under the current one, without making it current."""
    sidecar = session.current()
    if spec["kind"] in ("agent", "subagent"):
        parent = await scopes.resolve(mode)
    else:
        await sidecar.rules(mode)
        await scopes.open_process_run(mode, parent := scopes.current())
    scope = parent.child(spec)
    is_new = len(scope.path) > len(parent.path)
    message: Message = {"op": "open", "model": model}
    decision = await sidecar.decide(mode, message, scope)
    session.raise_if_refused(decision)
    # The ledger keeps the lowest limits that the scope was ever opened with.
    if is_new and (stored := decision.get("limits")) and stored != spec.get("limits"):
        return parent.child(spec | {"limits": stored})
    return scope


@contextmanager
def occupying(scope: Scope) -> Iterator[Scope]:
    """Make an opened scope current, under a span, and close it afterwards."""
    spec, failed = scope.path[-1], False
    is_new = len(scope.path) > len(scopes.current().path)
    attributes = {"outlay.run.id": scope.run_id or None, "outlay.scope.id": spec["id"]}
    try:
        with scopes.inside(scope), spans.current(f"outlay.{spec['kind']}", attributes):
            yield scope
    except BaseException as error:
        failed = not isinstance(error, GeneratorExit) and getattr(error, "code", 1) not in (0, None)
        raise
    finally:
        if is_new:
            session.current().tell(scopes.closing(failed), scope)


def refusal_in(error: BaseException) -> BudgetExhausted | None:
    """The refusal that an error is, or that a task group's errors all are."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [refusal_in(each) for each in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, BudgetExhausted) else None


class Block:
    """A scope that is not open yet. `with` lets a refusal propagate; `call` returns it."""

    def __init__(self, spec: ScopeSpec, model: str | None) -> None:
        self.id = spec["id"]
        self._spec = spec
        self._model = model
        self._entered: list[AbstractContextManager[Scope]] = []

    def __enter__(self) -> Self:
        return run_blocking(self._enter(BLOCKING))

    async def __aenter__(self) -> Self:
        return await self._enter(ASYNC)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._entered.pop().__exit__(kind, error, trace)

    async def __aexit__(self, *failure: Any) -> None:
        self.__exit__(*failure)

    def call(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Outcome[T]:
        return run_blocking(self._call(BLOCKING, function, args, kwargs))

    async def acall(
        self, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> Outcome[T]:
        return await self._call(ASYNC, function, args, kwargs)

    async def _enter(self, mode: Mode) -> Self:
        occupied = occupying(await open_scope(mode, self._spec, self._model))
        occupied.__enter__()
        self._entered.append(occupied)
        return self

    async def _call(
        self, mode: Mode, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Outcome[Any]:
        try:
            with occupying(await open_scope(mode, self._spec, self._model)):
                return Outcome("ok", await mode.call(function, *args, **kwargs))
        except (BudgetExhausted, ExceptionGroup) as error:
            if refusal := refusal_in(error):
                return Outcome("budget_exhausted", budget=refusal)
            raise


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
    return Block(spec, model)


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
    message = {"op": "turn", "id": session.new_id()}
    scope = await scopes.resolve(mode)
    session.raise_if_refused(await session.current().decide(mode, message, scope))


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
