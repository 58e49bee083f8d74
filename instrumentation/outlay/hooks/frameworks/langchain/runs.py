"""LangGraph's ToolNodes: which tools a graph runs in them, and their answer to `request_budget`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.runtime import runtime
from outlay.tools import approval
from outlay.tools.decorator import DECLARATION
from outlay.tools.known import REQUEST_BUDGET, Tool


class GraphTools:
    """By name, the tools in a graph's own ToolNodes, and in those of the graphs around it."""

    def __init__(self, graph: Any, is_node: bool) -> None:
        parent = running.get() if is_node else None
        self.own = _tools_in(graph)
        self.parents: dict[str, Any] = parent.parents | parent.own if parent else {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = running.set(self)
        try:
            yield
        finally:
            running.reset(token)


running: ContextVar[GraphTools | None] = ContextVar("outlay_graph_tools", default=None)


def install(patcher: Patcher, module: ModuleType) -> None:
    node = require(module, "ToolNode")
    patcher.wrap(node, "_run_one", in_mode(BLOCKING, _run_one), expects=("call",))
    patcher.wrap(node, "_arun_one", in_mode(ASYNC, _run_one), expects=("call",))


def _tools_in(graph: Any) -> dict[str, Any]:
    kind = getattr(sys.modules.get("langgraph.prebuilt.tool_node"), "ToolNode", ())
    nodes = [node.bound for node in graph.nodes.values() if isinstance(node.bound, kind)]
    return {name: tool for node in nodes for name, tool in node.tools_by_name.items()}


def as_tool(original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An agent is no effect in itself: its own tools are charged."""
    tool = original(graph, *args, **kwargs)
    if _tools_in(graph):
        setattr(tool.func, DECLARATION, Tool(tool.name, "read"))
    return tool


async def _run_one(mode: Mode, original: Any, node: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = args[0] if args else kwargs["call"]
    if call["name"] != REQUEST_BUDGET or REQUEST_BUDGET in node.tools_by_name:
        return await mode.call(original, node, *args, **kwargs)
    from langchain_core.messages import ToolMessage

    result = await approval.request_budget(mode, runtime.tools, call["args"])
    return ToolMessage(result, tool_call_id=call["id"], name=REQUEST_BUDGET)
