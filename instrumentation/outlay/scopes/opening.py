"""The time between opening a scope and closing it."""

from typing import Self
from weakref import WeakKeyDictionary

from outlay import scopes, session
from outlay.errors import BudgetExhausted
from outlay.modes import Mode
from outlay.protocol import ScopeSpec
from outlay.scopes import Scope
from outlay.scopes.placement import Placement

# By refusal, the subagent that it ended last.
ended_subagents: WeakKeyDictionary[BudgetExhausted, ScopeSpec] = WeakKeyDictionary()


class Visit:
    """Closes the scopes that it added to its parent, innermost first, when it ends."""

    def __init__(self, parent: Scope) -> None:
        self.scope = parent
        self._added: list[Scope] = []
        self._session = session.current()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.end(error)

    def inside(self) -> Placement:
        return Placement(self.scope)

    def descend(self, spec: ScopeSpec) -> None:
        """With no round trip: the ledger makes a scope's account when a request first names it."""
        parent, self.scope = self.scope, self.scope.child(spec)
        if len(self.scope.path) > len(parent.path):
            self._added.append(self.scope)

    async def open(self, mode: Mode, spec: ScopeSpec, model: str | None = None) -> None:
        """Descend now, so that a run takes its turn, a clock starts and limits are checked."""
        scope = self.scope.child(spec)
        decision = await self._session.decide(mode, {"op": "open", "model": model}, scope)
        session.raise_if_refused(decision)
        # The ledger keeps the lowest limits that the scope was ever opened with.
        if len(scope.path) > len(self.scope.path) and (stored := decision.get("limits")):
            spec = spec | {"limits": stored}
        self.descend(spec)

    def end(self, error: BaseException | None = None) -> None:
        closing = scopes.closing(_is_failure(error))
        while self._added:
            scope = self._added.pop()
            if scope.path[-1]["kind"] == "subagent" and (refusal := refusal_in(error)):
                ended_subagents[refusal] = scope.path[-1]
            self._session.tell(closing, scope)


async def open_scope(mode: Mode, spec: ScopeSpec, model: str | None = None) -> Visit:
    """Open or resume a scope under the current one, without making it current."""
    rules = await session.current().rules(mode)
    parent = scopes.surroundings(rules)
    if spec["kind"] in scopes.AGENT_KINDS:
        parent = scopes.with_run(parent, rules)
    await scopes.begin_runs(mode, parent)
    visit = Visit(parent)
    await visit.open(mode, spec, model)
    return visit


def refusal_in(error: BaseException | None) -> BudgetExhausted | None:
    """The refusal that an error is, or that a task group's errors all are."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [refusal_in(each) for each in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, BudgetExhausted) else None


def _is_failure(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return error.code not in (0, None)
    return error is not None and not isinstance(error, GeneratorExit)
