"""Turns a framework's invocation of an agent into scopes, and a subagent's end into words."""

import hashlib

from outlay.errors import BudgetBusy, BudgetExhausted
from outlay.modes import Mode
from outlay.protocol import MAX_ID_LENGTH, Scope, new_id
from outlay.runtime import runtime
from outlay.scopes.opening import OpenScopes, refusal_in
from outlay.scopes.path import ScopePath


async def open_agent(mode: Mode, name: str, conversation: object = None) -> OpenScopes:
    """Open an agent's scope, inside a thread for its conversation and a run where they are due.

    Only a new run, or a turn that a thread's budget may refuse, waits for the sidecar.
    """
    scopes, rules = runtime.scopes, await runtime.client.rules(mode)
    parent = scopes.with_baggage(rules)
    is_top_level = not (parent.has_inner_run or parent.is_in_agent)
    needs_run = rules["run_boundary"] == "agent" and is_top_level
    if not needs_run:
        parent = scopes.with_run(parent, rules)
    await scopes.start_runs(mode, parent)
    opened = OpenScopes(scopes, parent)
    try:
        if conversation not in (None, "") and not parent.is_in_agent:
            opened.add(Scope(kind="thread", id=_shortened(str(conversation))))
        if needs_run:
            await opened.open(mode, Scope(kind="run", id=new_id()))
        elif opened.path.depth > parent.depth:
            await _take_threads_turn(mode, opened.path, may_refuse=rules["thread_budgets"])
        opened.add(agent_scope(opened.path, name))
    except BaseException as error:
        opened.close(error)
        raise
    return opened


def agent_scope(parent: ScopePath, name: str) -> Scope:
    """Calling an agent again resumes its counts, for as long as the run lasts."""
    # A thread outlives its runs, so an agent directly under one needs the run in its id.
    is_under_thread = parent.scopes[-1]["kind"] == "thread"
    return Scope(
        kind="subagent" if parent.is_in_agent else "agent",
        id=_shortened(f"{name}@{parent.run_id}" if is_under_thread else name or "agent"),
        name=_shortened(name),
    )


def explanation(error: BaseException) -> str | None:
    """What to tell the parent's model, if the error is a refusal that ended a subagent.

    It goes to a model provider, so it holds no id and no attribute.
    """
    refusal = refusal_in(error)
    if refusal is None or refusal not in runtime.scopes.stopped_subagents:
        return None
    name = runtime.scopes.stopped_subagents[refusal].get("name")
    who = f"The subagent {name!r}" if name else "The subagent"
    if isinstance(refusal, BudgetBusy):
        return f"{who} was stopped because other work is holding its budget. Try it again later."
    return (
        f"budget_exhausted: {who} ran out of budget ({refusal.limit}) and was stopped before it "
        "finished. Do not call it again. Carry on with what you have."
    )


async def _take_threads_turn(mode: Mode, path: ScopePath, may_refuse: bool) -> None:
    """Count one more turn of the conversation alone, since the run took its own as it opened."""
    runtime.client.tell({"op": "open"}, path)  # which puts the thread in the run's tree
    attributes: dict[str, str] = {}
    for scope in reversed(path.scopes):
        attributes |= scope.get("attributes", {})
    thread_alone = ScopePath((path.scopes[-1] | {"attributes": attributes},))
    if not may_refuse:
        runtime.client.tell({"op": "turn", "id": new_id()}, thread_alone)
        return
    try:
        await runtime.scopes.take_turn(mode, thread_alone, new_id())
    except BudgetExhausted as refusal:
        refusal.run_id = path.run_id
        raise


def _shortened(text: str) -> str:
    """A program that works without Outlay must not fail for the length of a name."""
    if len(text) <= MAX_ID_LENGTH:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
    return f"{text[: MAX_ID_LENGTH - len(digest) - 1]}~{digest}"
