"""Turns a framework's invocation of an agent into scopes, and a subagent's end into words."""

import hashlib

from outlay import scopes, session
from outlay.errors import BudgetBusy, BudgetExhausted
from outlay.modes import Mode
from outlay.protocol import MAX_ID_LENGTH, ScopeSpec
from outlay.scopes import Scope
from outlay.scopes.opening import Visit, ended_subagents, refusal_in


async def begin(mode: Mode, name: str, conversation: object = None) -> Visit:
    """Only a new run, or a turn that a thread's budget may refuse, waits for the sidecar."""
    rules = await session.current().rules(mode)
    parent = scopes.surroundings(rules)
    needs_run = rules["run_boundary"] == "agent" and not (parent.has_inner_run or parent.is_agents)
    if not needs_run:
        parent = scopes.with_run(parent, rules)
    await scopes.begin_runs(mode, parent)
    visit = Visit(parent)
    if parent.is_agents:
        visit.descend(agent_spec(parent, name))
        return visit
    try:
        if conversation not in (None, ""):
            visit.descend(ScopeSpec(kind="thread", id=_fitted(str(conversation))))
        if needs_run:
            await visit.open(mode, ScopeSpec(kind="run", id=session.new_id()))
        elif len(visit.scope.path) > len(parent.path):
            await _take_threads_turn(mode, visit.scope, may_refuse=rules["thread_budgets"])
        visit.descend(agent_spec(visit.scope, name))
    except BaseException as error:
        visit.end(error)
        raise
    return visit


def agent_spec(parent: Scope, name: str) -> ScopeSpec:
    """Calling an agent again resumes its counts, for as long as the run lasts."""
    outlives_run = parent.path[-1]["kind"] == "thread"
    return ScopeSpec(
        kind="subagent" if parent.is_agents else "agent",
        id=_fitted(f"{name}@{parent.run_id}" if outlives_run else name or "agent"),
        name=_fitted(name),
    )


def explanation(error: BaseException) -> str | None:
    """What to tell the parent's model, if the error is a refusal that ended a subagent.

    It goes to a model provider, so it holds no id and no attribute.
    """
    refusal = refusal_in(error)
    if refusal is None or refusal not in ended_subagents:
        return None
    name = ended_subagents[refusal].get("name")
    who = f"The subagent {name!r}" if name else "The subagent"
    if isinstance(refusal, BudgetBusy):
        return f"{who} was stopped because other work is holding its budget. Try it again later."
    return (
        f"budget_exhausted: {who} ran out of budget ({refusal.limit}) and was stopped before it "
        "finished. Do not call it again. Carry on with what you have."
    )


async def _take_threads_turn(mode: Mode, scope: Scope, may_refuse: bool) -> None:
    """The conversation has one more input. The run around it took its own turn as it opened."""
    session.current().tell({"op": "open"}, scope)  # which puts the thread in the run's tree
    attributes: dict[str, str] = {}
    for spec in reversed(scope.path):
        attributes |= spec.get("attributes", {})
    alone = Scope((scope.path[-1] | {"attributes": attributes},))
    if not may_refuse:
        session.current().tell({"op": "turn", "id": session.new_id()}, alone)
        return
    try:
        await scopes.take_turn(mode, alone, session.new_id())
    except BudgetExhausted as refusal:
        refusal.run_id = scope.run_id
        raise


def _fitted(text: str) -> str:
    """A program that works without Outlay must not fail for the length of a name."""
    if len(text) <= MAX_ID_LENGTH:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
    return f"{text[: MAX_ID_LENGTH - len(digest) - 1]}~{digest}"
