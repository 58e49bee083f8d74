"""What LangChain's chat models are offered: `request_budget`, and schemas without the key.

Programs bind tools when they are imported, before any run, so this is done at each request.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.langchain import runs
from outlay.hooks.frameworks.langchain.tools import bound_tool, describe_tool
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, run_blocking
from outlay.runtime import runtime
from outlay.tools import approval
from outlay.tools.keys import without_key
from outlay.tools.known import REQUEST_BUDGET, Tool

Json = dict[str, Any]


def install(patcher: Patcher, module: ModuleType) -> None:
    model = require(module, "BaseChatModel")
    patcher.wrap(model, "generate", _request)
    patcher.wrap(model, "stream", _stream)
    patcher.wrap(model, "agenerate", _arequest)
    patcher.wrap(model, "astream", _astream)
    if hasattr(model, "_chat_model_stream_v3"):
        patcher.wrap(model, "_chat_model_stream_v3", _request)
        patcher.wrap(model, "_achat_model_stream_v3", _arequest)


def _request(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    options, expecting = run_blocking(_prepare(BLOCKING, model, kwargs))
    with expecting:
        return original(model, *args, **options)


async def _arequest(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    options, expecting = await _prepare(ASYNC, model, kwargs)
    with expecting:
        return await original(model, *args, **options)


def _stream(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    options, expecting = run_blocking(_prepare(BLOCKING, model, kwargs))
    with expecting:
        yield from original(model, *args, **options)


async def _astream(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    options, expecting = await _prepare(ASYNC, model, kwargs)
    with expecting:
        async with aclosing(original(model, *args, **options)) as chunks:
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
        return options, runtime.tools.known.expecting(certain=[Tool(names[0], "read")])

    graph = runs.running.get()
    own, parents = (graph.own, graph.parents) if graph else ({}, {})
    certain, likely, shown = list[Tool](), list[Tool](), []
    for name, tool in zip(names, tools, strict=True):
        in_node = own.get(name) or parents.get(name)
        if described := describe_tool(in_node) if in_node else bound_tool(name):
            (certain if name in own else likely).append(described)
        shown.append(await _as_shown(mode, tool, name) if described else tool)
    if certain and REQUEST_BUDGET not in names and (await runtime.client.rules(mode))["approvals"]:
        shown += getattr(model.bind_tools([_approval_tool()]), "kwargs", {}).get("tools", ())
        certain.append(Tool(REQUEST_BUDGET))
    return options | {"tools": shown}, runtime.tools.known.expecting(certain, likely)


def _name_of(tool: Any) -> str:
    """Each provider's package has put the tool in that provider's own form."""
    if not isinstance(tool, Mapping):
        return str(getattr(tool, "name", ""))
    return str((tool.get("function") or tool.get("toolSpec") or tool).get("name", ""))


async def _as_shown(mode: Mode, tool: Any, name: str) -> Any:
    if not isinstance(tool, dict):
        return tool
    if "function" in tool:
        return tool | {"function": await _as_shown(mode, tool["function"], name)}
    for place in ("parameters", "input_schema"):
        if await runtime.tools.supplies_key(mode, name, tool.get(place)):
            return tool | {place: without_key(tool[place])}
    return tool


@cache
def _approval_tool() -> Any:
    from langchain_core.tools import StructuredTool

    offer = approval.REQUEST_BUDGET_TOOL
    return StructuredTool(
        name=offer["name"], description=offer["description"], args_schema=offer["parameters"]
    )
