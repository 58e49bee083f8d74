"""The tools in each request of a chat model: adds `request_budget`, and hides operation keys.

This is done at each request because programs bind their tools at import, before any run begins.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, nullcontext
from copy import deepcopy
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.langchain.runs import current_run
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
    if hasattr(model, "_chat_model_stream_v3"):  # From 1.4, `stream_events` has its own way.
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
    """The options to make the request with, and a block that says who will run each tool."""
    # LangChain 0.3's `create_openai_functions_agent` uses OpenAI's older field.
    field = "functions" if options.get("functions") else "tools"
    if not (tools := options.get(field)) or not isinstance(tools, list):
        return options, nullcontext()
    known, names = runtime.tools.known, [_name_of(tool) for tool in tools]
    if len(names) == 1 and _is_for_structured_output(options):
        return options, known.expecting(certain=[Tool(names[0], "read")])

    run = current_run.get()
    own, outer = (run.tools, run.outer_tools) if run else ({}, {})
    certain, likely, shown = list[Tool](), list[Tool](), []
    for name, tool in zip(names, tools, strict=True):
        in_agent = own.get(name) or outer.get(name)
        if described := describe_tool(in_agent) if in_agent else bound_tool(name):
            (certain if name in own else likely).append(described)
        shown.append(await _as_shown(mode, tool, name) if described else tool)
    # Only an agent that runs its own tools can be made to answer `request_budget`.
    may_offer = certain and field == "tools" and REQUEST_BUDGET not in names
    if may_offer and (await runtime.client.rules(mode))["approvals"]:
        offer = {"type": "function", "function": deepcopy(approval.REQUEST_BUDGET_TOOL)}
        shown += getattr(model.bind_tools([offer]), "kwargs", {}).get("tools", ())
        certain.append(Tool(REQUEST_BUDGET))
    return options | {field: shown}, known.expecting(certain, likely)


def _is_for_structured_output(options: Json) -> bool:
    """`with_structured_output` marks its requests. The mark's name and shape changed during 0.3."""
    mark = options.get("ls_structured_output_format") or options.get("structured_output_format")
    if not isinstance(mark, Mapping):
        return False
    return mark.get("kwargs", {}).get("method") in ("function_calling", None)


def _name_of(tool: Any) -> str:
    """By now the tool is in the form of the model's own provider."""
    if not isinstance(tool, Mapping):
        return str(getattr(tool, "name", ""))
    return str((tool.get("function") or tool.get("toolSpec") or tool).get("name", ""))


async def _as_shown(mode: Mode, tool: Any, name: str) -> Any:
    """The tool without its `idempotency_key` parameter, if Outlay will supply that."""
    if not isinstance(tool, dict):
        return tool
    if "function" in tool:
        return tool | {"function": await _as_shown(mode, tool["function"], name)}
    for field in ("parameters", "input_schema"):
        if await runtime.tools.supplies_key(mode, name, tool.get(field)):
            return tool | {field: without_key(tool[field])}
    return tool
