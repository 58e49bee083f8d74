"""Scopes for pydantic-ai: each run of an agent, and those that its tools delegate to."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from outlay import scopes, session
from outlay.hooks.frameworks import agents
from outlay.hooks.patching import check_fit, part, patch
from outlay.modes import ASYNC
from outlay.tools import known


def install(agent: Any) -> None:
    # Not `Agent.iter`, which finds an agent's name by counting frames up to its caller.
    check_fit(part(agent, "_PreparedAgentRun"), "open")
    expects = ["conversation_id", "message_history"]
    patch(part(agent, "Agent"), "_prepare_run", _prepare_run, expects)
    toolset = part(sys.modules["pydantic_ai.toolsets.combined"], "CombinedToolset")
    patch(toolset, "call_tool", _explain_failure)


async def _prepare_run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    prepared = await wrapped(*args, **kwargs)
    conversation = prepared.state.conversation_id
    # pydantic-ai invents an id for every run. A thread for each is noise, unless one is capped.
    is_named = conversation == kwargs.get("conversation_id")
    if not (is_named or (await session.current().rules(ASYNC))["thread_budgets"]):
        conversation = None
    prepared.open = partial(_open, prepared.open, prepared.agent_name, conversation)
    return prepared


@asynccontextmanager
async def _open(open_run: Any, name: str, conversation: str | None) -> AsyncIterator[Any]:
    visit = await agents.begin(ASYNC, name, conversation)
    with visit, scopes.inside(visit.scope), known.expecting():
        async with open_run() as run:
            yield run


async def _explain_failure(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return await wrapped(*args, **kwargs)
    except Exception as error:
        if explanation := agents.explanation(error):
            raise sys.modules["pydantic_ai.exceptions"].ToolFailed(explanation) from error
        raise
