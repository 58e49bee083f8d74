"""Opens a scope for each run of a pydantic-ai agent, and tells a parent when its subagent ran out.

Every release runs an agent by building a graph for it and calling that graph's `iter`, so the
scope opens there. `Agent.iter` would be too early, since the conversation has no id yet. Wrapping
it would also spoil pydantic-ai's search for the agent's name among its caller's variables.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import wrapt

from outlay.hooks.context.tasks import inside_callers_block
from outlay.hooks.frameworks.agents import explanation, open_agent
from outlay.hooks.frameworks.pydantic_ai import results
from outlay.hooks.frameworks.pydantic_ai.tools import fail_without_retry
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.signatures import signature

# The conversation id that the program passed to its latest run, if it passed one.
_given_id: ContextVar[str | None] = ContextVar("outlay_conversation_id", default=None)


def install(patcher: Patcher, _: ModuleType) -> None:
    from pydantic_ai import _agent_graph, agent, toolsets

    require(require(_agent_graph, "Graph"), "iter", expects=("state",))
    patcher.wrap(_agent_graph, "build_agent_graph", _build_graph, expects=("name",))
    if "conversation_id" in signature(agent.Agent.iter).parameters:  # from 1.89
        require(_agent_graph, "GraphAgentState", expects=("conversation_id",))
        patcher.wrap(_agent_graph, "resolve_conversation_id", _note_given_id, expects=("explicit",))
    patcher.wrap(toolsets.CombinedToolset, "call_tool", _call_tool, expects=("tool",))
    results.install(patcher, require(agent, "ToolManager"))


def _build_graph(original: Any, /, name: str | None, *args: Any, **kwargs: Any) -> Any:
    return _ScopedGraph(original(name, *args, **kwargs), name or "agent")


def _note_given_id(original: Any, /, explicit: str | None, *args: Any, **kwargs: Any) -> Any:
    _given_id.set(explicit)
    return original(explicit, *args, **kwargs)


class _ScopedGraph(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """An agent's graph, which runs inside that agent's scope."""

    def __init__(self, graph: Any, agent_name: str) -> None:
        super().__init__(graph)
        self._self_agent_name = agent_name

    @asynccontextmanager
    async def iter(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        thread_id = await _thread_id(kwargs.get("state"))
        opened = await open_agent(ASYNC, self._self_agent_name, thread_id)
        with (
            opened,
            inside_callers_block(opened.path),
            runtime.tools.known.expecting(),
            results.of_run(kwargs.get("state")),
        ):
            async with self.__wrapped__.iter(*args, **kwargs) as run:
                yield run


async def _thread_id(state: Any) -> str | None:
    """pydantic-ai invents an id if none is given. That is a thread only if threads are capped."""
    conversation: str | None = getattr(state, "conversation_id", None)
    if conversation == _given_id.get() or (await runtime.client.rules(ASYNC))["thread_budgets"]:
        return conversation
    return None


async def _call_tool(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """If a subagent runs out inside the tool, the parent's model is told so and carries on."""
    try:
        return await original(*args, **kwargs)
    except Exception as error:
        words, tool = explanation(error), kwargs.get("tool") or args[-1]
        # What an output function returns is the run's answer, which no model reads.
        if not words or tool.tool_def.kind == "output":
            raise
        return fail_without_retry(words)
