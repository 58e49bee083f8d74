"""What LangChain's chat models are offered: `request_budget`, and schemas without the key.

Programs bind tools when they are imported, before any run, so this is done at each request.
"""

import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

from outlay.frameworks.langchain_tools import bound_tools, describe_tool
from outlay.patching import part, patch
from outlay.protocol import Rules
from outlay.tools import approval, known
from outlay.tools.effects import REQUEST_BUDGET, Tool
from outlay.tools.functions import DECLARATION
from outlay.tools.keys import supplies_key, without_key
from outlay.tools.operations import current_rules
from outlay.waiting import ASYNC, BLOCKING, Mode, run_blocking

Json = dict[str, Any]

_node_tools = known.Registry()  # those of the ToolNodes in graphs that have been started


def install(module: ModuleType) -> None:
    model = part(module, "BaseChatModel")
    patch(model, "generate", _request)
    patch(model, "stream", _stream)
    patch(model, "agenerate", _arequest)
    patch(model, "astream", _astream)
    if hasattr(model, "_chat_model_stream_v3"):
        patch(model, "_chat_model_stream_v3", _request)
        patch(model, "_achat_model_stream_v3", _arequest)


def install_for_graphs(module: ModuleType) -> None:
    graph = part(module, "Pregel")
    patch(graph, "stream", _start_graph)
    patch(graph, "astream", _start_graph)
    patch(graph, "as_tool", _as_tool)


def install_for_tool_nodes(module: ModuleType) -> None:
    node = part(module, "ToolNode")
    patch(node, "_run_one", _run_one, expects=("call",))
    patch(node, "_arun_one", _arun_one, expects=("call",))


def _request(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    options, expecting = run_blocking(_prepare(BLOCKING, model, kwargs))
    with expecting:
        return wrapped(*args, **options)


async def _arequest(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Any:
    options, expecting = await _prepare(ASYNC, model, kwargs)
    with expecting:
        return await wrapped(*args, **options)


def _stream(wrapped: Any, model: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    options, expecting = run_blocking(_prepare(BLOCKING, model, kwargs))
    with expecting:
        yield from wrapped(*args, **options)


async def _astream(wrapped: Any, model: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    options, expecting = await _prepare(ASYNC, model, kwargs)
    with expecting:
        async with aclosing(wrapped(*args, **options)) as chunks:
            async for chunk in chunks:
                yield chunk


async def _prepare(
    mode: Mode, model: Any, options: Json
) -> tuple[Json, AbstractContextManager[None]]:
    """The options to make the request with, and what to expect of its reply."""
    if not (tools := options.get("tools")) or not isinstance(tools, list):
        return options, nullcontext()
    names = [_name_of(tool) for tool in tools]
    output_format = options.get("ls_structured_output_format") or {}
    if len(names) == 1 and output_format.get("kwargs", {}).get("method") == "function_calling":
        return options, known.expecting(certain=[Tool(names[0], "read")])

    bound = [tool for name in names if (tool := bound_tools.get(name))]
    dispatched = [tool for name in names if (tool := _node_tools.get(name))] if _in_node() else []
    if bound or dispatched:
        rules = await current_rules(mode)
        ours = {tool.name for tool in (*bound, *dispatched)}
        tools = [
            _as_shown(tool, name, rules) if name in ours else tool
            for tool, name in zip(tools, names, strict=True)
        ]
        if dispatched and rules["approvals"] and REQUEST_BUDGET not in names:
            tools += getattr(model.bind_tools([_approval_tool()]), "kwargs", {}).get("tools", ())
            dispatched.append(Tool(REQUEST_BUDGET))
    return options | {"tools": tools}, known.expecting(certain=dispatched, likely=bound)


def _name_of(tool: Any) -> str:
    """Each provider's package has put the tool in that provider's own form."""
    if not isinstance(tool, Mapping):
        return str(getattr(tool, "name", ""))
    return str((tool.get("function") or tool.get("toolSpec") or tool).get("name", ""))


def _as_shown(tool: Any, name: str, rules: Rules) -> Any:
    if not isinstance(tool, dict):
        return tool
    if "function" in tool:
        return tool | {"function": _as_shown(tool["function"], name, rules)}
    for place in ("parameters", "input_schema"):
        if supplies_key(name, tool.get(place), rules):
            return tool | {place: without_key(tool[place])}
    return tool


def _in_node() -> bool:
    from langchain_core.runnables.config import var_child_runnable_config

    return "langgraph_node" in (var_child_runnable_config.get() or {}).get("metadata", ())


def _is_tool_node(candidate: object) -> bool:
    module = sys.modules.get("langgraph.prebuilt.tool_node")
    return module is not None and isinstance(candidate, module.ToolNode)


def _start_graph(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    for node in graph.nodes.values():
        if _is_tool_node(node.bound):
            for tool in node.bound.tools_by_name.values():
                _node_tools.add(describe_tool(tool), node.bound)
    return wrapped(*args, **kwargs)


def _as_tool(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    """An agent is no effect in itself: its own tools are charged."""
    tool = wrapped(*args, **kwargs)
    if any(_is_tool_node(node.bound) for node in graph.nodes.values()):
        setattr(tool.func, DECLARATION, Tool(tool.name, "read"))
    return tool


@cache
def _approval_tool() -> Any:
    from langchain_core.tools import StructuredTool

    offer = approval.REQUEST_BUDGET_TOOL
    return StructuredTool(
        name=offer["name"], description=offer["description"], args_schema=offer["parameters"]
    )


def _run_one(wrapped: Any, node: Any, args: Any, kwargs: Any) -> Any:
    return run_blocking(_answer(BLOCKING, wrapped, node, *args, **kwargs))


async def _arun_one(wrapped: Any, node: Any, args: Any, kwargs: Any) -> Any:
    return await _answer(ASYNC, wrapped, node, *args, **kwargs)


async def _answer(
    mode: Mode, wrapped: Any, node: Any, call: Json, *args: Any, **kwargs: Any
) -> Any:
    if call["name"] != REQUEST_BUDGET or REQUEST_BUDGET in node.tools_by_name:
        return await mode.call(wrapped, call, *args, **kwargs)
    from langchain_core.messages import ToolMessage

    result = await approval.ask(mode, call["args"])
    return ToolMessage(result, tool_call_id=call["id"], name=REQUEST_BUDGET)
