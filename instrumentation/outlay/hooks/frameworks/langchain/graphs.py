"""LangGraph, and so LangChain's `create_agent`: each run of a graph, and its tool nodes."""

import sys
from collections.abc import AsyncGenerator, Generator
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import explanation
from outlay.hooks.frameworks.langchain import checkpoints
from outlay.hooks.frameworks.langchain.loaded import loaded_class
from outlay.hooks.frameworks.langchain.messages import answer
from outlay.hooks.frameworks.langchain.runs import AgentRun, config_in, current_calls
from outlay.hooks.frameworks.stopped import STOPPED, is_outlays
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.runtime import runtime
from outlay.scopes import generators
from outlay.scopes.opening import refusal_in
from outlay.tools import approval
from outlay.tools.decorator import DECLARATION
from outlay.tools.known import REQUEST_BUDGET, Tool


def install(patcher: Patcher, main: ModuleType) -> None:
    require(main, "ensure_config", ["configs"])
    require(main, "PregelNode", ["bound"])
    for name in ("GraphBubbleUp", "GraphInterrupt"):
        require(import_module("langgraph.errors"), name)
    graph = require(main, "Pregel", ["nodes", "config", "name"])
    # `invoke`, `batch` and the streams of events all call one of these two.
    patcher.wrap(graph, "stream", _stream, expects=["input", "config", "stream_mode"])
    patcher.wrap(graph, "astream", _astream, expects=["input", "config", "stream_mode"])
    patcher.wrap(graph, "as_tool", _as_tool)
    checkpoints.install(patcher)


def install_tool_node(patcher: Patcher, module: ModuleType) -> None:
    _patch_tool_node(patcher, require(module, "ToolNode"))


def install_langchains_tool_node(patcher: Patcher, module: ModuleType) -> None:
    """LangChain 1.0.0 to 1.0.2 have a tool node of their own. Later releases use LangGraph's."""
    if hasattr(module, "_ToolNode"):
        _patch_tool_node(patcher, module._ToolNode)


def _patch_tool_node(patcher: Patcher, node: Any) -> None:
    require(node([]), "tools_by_name")  # In some releases only an instance has it.
    patcher.wrap(node, "_run_one", in_mode(BLOCKING, _run_tool_call), expects=["call"])
    patcher.wrap(node, "_arun_one", in_mode(ASYNC, _run_tool_call), expects=["call"])
    patcher.wrap(
        sys.modules[node.__module__], "_handle_tool_error", _describe_error, expects=["flag"]
    )


def _tools_in(graph: Any) -> dict[str, Any]:
    """By name, the tools in the graph's own tool nodes."""
    kinds = (
        loaded_class("langgraph.prebuilt.tool_node", "ToolNode"),
        loaded_class("langchain.tools.tool_node", "_ToolNode"),
    )
    nodes = [node.bound for node in graph.nodes.values() if isinstance(node.bound, kinds)]
    return {name: tool for node in nodes for name, tool in node.tools_by_name.items()}


def _as_tool(original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calling an agent counts as a read, because its own tools are charged."""
    tool = original(graph, *args, **kwargs)
    if _tools_in(graph):
        setattr(tool.func, DECLARATION, Tool(tool.name, "read"))
    return tool


async def _run_tool_call(
    mode: Mode, original: Any, node: Any, /, call: Any, *args: Any, **kwargs: Any
) -> Any:
    """Answer `request_budget`, which the model was offered although the node does not have it."""
    if call["name"] != REQUEST_BUDGET or REQUEST_BUDGET in node.tools_by_name:
        run = partial(mode.call, original, node, call, *args, **kwargs)
    else:
        run = partial(_request_budget, mode, call)
    calls = current_calls()
    return await (calls.once(call["name"], call["args"], call["id"], run) if calls else run())


async def _request_budget(mode: Mode, call: Any) -> Any:
    verdict = await approval.request_budget(mode, runtime.tools, call["args"])
    return answer(verdict, REQUEST_BUDGET, call["id"], "success")


def _describe_error(original: Any, error: Exception, /, *, flag: Any) -> Any:
    """A node that handles errors shows the model their fields, unless it has words of its own."""
    if is_outlays(error) and isinstance(flag, bool | tuple | type):
        return STOPPED
    return original(error, flag=flag)


class _GraphRun(AgentRun):
    """A run that keeps its latest state, so that a subgraph that runs out can still return it."""

    def __init__(self, graph: Any, args: Any, kwargs: Any) -> None:
        ensure_config = sys.modules["langgraph.pregel.main"].ensure_config
        config = ensure_config(graph.config, config_in(args, kwargs))
        super().__init__(graph, "LangGraph", _tools_in(graph), config)
        self._yields_states = kwargs.get("stream_mode") in (None, "values")
        self._last_state: Any = None

    def close(self, error: BaseException | None = None) -> None:
        # An interrupt, or a command to the parent graph, is an exception but not a failure.
        is_signal = isinstance(error, loaded_class("langgraph.errors", "GraphBubbleUp"))
        super().close(None if is_signal else error)

    def ends_with_tools(self) -> bool:
        from langchain_core.runnables import ensure_config

        node = ensure_config()["metadata"].get("langgraph_node")
        edges = getattr(getattr(self.agent, "builder", None), "edges", ())
        return {end for start, end in edges if start == node} == {"__end__"}

    def remember(self, chunk: Any) -> Any:
        match chunk:
            case ("values", {"messages": _}):
                self._last_state = chunk
            case {"messages": _} if self._yields_states:
                self._last_state = chunk
        return chunk

    def final_state(self, error: Exception) -> Any:
        """The state so far, with a last message that says that the subgraph's budget ran out.

        Raises the error if that is not what happened, or if no message can be added.
        """
        from langchain_core.messages import AIMessage

        refusal, words = refusal_in(error), explanation(error)
        is_own_limit = refusal is not None and refusal.scope == "thread"
        if not (words and is_own_limit and self._last_state):
            raise error
        is_labelled = isinstance(self._last_state, tuple)
        state = self._last_state[1] if is_labelled else self._last_state
        messages = state["messages"]
        if not isinstance(messages, list) or any(map(_calls_tools, messages[-1:])):
            raise error
        state = {**state, "messages": [*messages, AIMessage(words, name=self.name)]}
        return ("values", state) if is_labelled else state


def _calls_tools(message: Any) -> bool:
    """Providers reject a history in which such a message is not followed by the tools' results."""
    return bool(getattr(message, "tool_calls", None))


def _stream(original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
    run = _GraphRun(graph, args, kwargs)
    chunks = generators.in_scope(original(graph, *args, **kwargs), run.begin)
    return _with_final_state(run, chunks) if run.is_node else chunks


def _astream(original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
    run = _GraphRun(graph, args, kwargs)
    chunks = generators.in_scope_async(original(graph, *args, **kwargs), run.begin)
    return _with_final_state_async(run, chunks) if run.is_node else chunks


def _with_final_state(run: _GraphRun, chunks: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        yield from map(run.remember, chunks)
    except Exception as error:
        yield run.final_state(error)
    finally:
        chunks.close()


async def _with_final_state_async(
    run: _GraphRun, chunks: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    try:
        async for chunk in chunks:
            yield run.remember(chunk)
    except Exception as error:
        yield run.final_state(error)
    finally:
        await chunks.aclose()
