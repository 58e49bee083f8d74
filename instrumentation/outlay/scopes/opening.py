"""Opens scopes, and closes them when their work ends."""

import os
from typing import Self

from outlay.errors import BudgetExhausted, raise_if_refused
from outlay.modes import Mode
from outlay.protocol import AGENT_KINDS, Scope
from outlay.scopes.current import Inside
from outlay.scopes.path import ScopePath
from outlay.scopes.process import Scopes


class OpenScopes:
    """The scopes that one piece of work has added under a parent. They are closed together."""

    def __init__(self, scopes: Scopes, parent: ScopePath) -> None:
        self.path = parent
        self._scopes = scopes
        self._added: list[ScopePath] = []
        self._pid = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close(error)

    def inside(self) -> Inside:
        return Inside(self.path)

    def add(self, scope: Scope) -> None:
        """This takes no round trip. The ledger makes an account when a request first needs it."""
        parent, self.path = self.path, self.path.child(scope)
        if self.path.depth > parent.depth:
            self._added.append(self.path)

    async def open(self, mode: Mode, scope: Scope, model: str | None = None) -> None:
        """Add a scope and ask the sidecar, so that its turn is taken and its clock starts now."""
        path = self.path.child(scope)
        decision = await self._scopes.client.decide(mode, {"op": "open", "model": model}, path)
        raise_if_refused(decision)
        # The ledger keeps the lowest limits that the scope was ever opened with.
        if path.depth > self.path.depth and (stored := decision.get("limits")):
            scope = scope | {"limits": stored}
        self.add(scope)

    def close(self, error: BaseException | None = None) -> None:
        while self._added:
            path = self._added.pop()
            if path.scopes[-1]["kind"] == "subagent" and (refusal := refusal_in(error)):
                self._scopes.stopped_subagents[refusal] = path.scopes[-1]
            if os.getpid() == self._pid:  # a forked child leaves them to its parent
                self._scopes.close(path, _is_failure(error))


async def open_scope(
    mode: Mode, scopes: Scopes, scope: Scope, model: str | None = None
) -> OpenScopes:
    """Open or resume a scope under the current one, without making it current."""
    rules = await scopes.client.rules(mode)
    parent = scopes.with_baggage(rules)
    if scope["kind"] in AGENT_KINDS:
        parent = scopes.with_run(parent, rules)
    await scopes.start_runs(mode, parent)
    opened = OpenScopes(scopes, parent)
    await opened.open(mode, scope, model)
    return opened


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
