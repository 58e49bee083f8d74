"""Scopes for pydantic-ai: each run of an agent, and those that its tools delegate to."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from types import ModuleType
from typing import Any

from outlay.hooks.context.tasks import inside_callers_block
from outlay.hooks.frameworks.agents import explanation, open_agent
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime


def install(patcher: Patcher, agent: ModuleType) -> None:
    # Not `Agent.iter`, which finds an agent's name by counting frames up to its caller.
    require(require(agent, "_PreparedAgentRun"), "open")
    expects = ["conversation_id", "message_history"]
    patcher.wrap(require(agent, "Agent"), "_prepare_run", _prepare_run, expects)
    toolset = require(sys.modules["pydantic_ai.toolsets.combined"], "CombinedToolset")
    patcher.wrap(toolset, "call_tool", _explain_failure)


async def _prepare_run(original: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    prepared = await original(owner, *args, **kwargs)
    conversation = prepared.state.conversation_id
    # pydantic-ai invents an id for every run. A thread for each is noise, unless one is capped.
    is_named = conversation == kwargs.get("conversation_id")
    if not (is_named or (await runtime.client.rules(ASYNC))["thread_budgets"]):
        conversation = None
    prepared.open = partial(_open, prepared.open, prepared.agent_name, conversation)
    return prepared


@asynccontextmanager
async def _open(open_run: Any, name: str, conversation: str | None) -> AsyncIterator[Any]:
    opened = await open_agent(ASYNC, name, conversation)
    with opened, inside_callers_block(opened.path), runtime.tools.known.expecting():
        async with open_run() as run:
            yield run


async def _explain_failure(original: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return await original(owner, *args, **kwargs)
    except Exception as error:
        if words := explanation(error):
            raise sys.modules["pydantic_ai.exceptions"].ToolFailed(words) from error
        raise
