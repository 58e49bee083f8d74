"""Calls of LangChain's tools, whether LangGraph or the program itself makes them."""

import sys
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import explanation
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.runtime import runtime
from outlay.tools.decorator import describe
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.known import Registry, Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation, Paused

# What has been bound to models: LangChain's tools, and plain functions, which it never runs.
_tools, _functions = Registry(), Registry()

# The tool that is running, and how deep in the tree it was called.
_running: ContextVar[tuple[str, int] | None] = ContextVar("outlay_langchain_tool", default=None)


def install(patcher: Patcher, module: ModuleType) -> None:
    base = require(module, "BaseTool")
    require(base, "_filter_injected_args")
    patcher.wrap(base, "run", in_mode(BLOCKING, _run), expects=("tool_input", "tool_call_id"))
    patcher.wrap(base, "arun", in_mode(ASYNC, _run), expects=("tool_input", "tool_call_id"))
    converters = import_module("langchain_core.utils.function_calling")
    patcher.wrap(converters, "_format_tool_to_openai_function", _bind_tool, expects=("tool",))
    patcher.wrap(converters, "_convert_python_function_to_openai_function", _bind_function)


def describe_tool(tool: Any) -> Tool:
    metadata = tool.metadata or {}
    functions = getattr(tool, "func", True), getattr(tool, "coroutine", None)
    # With no function, it is a schema for structured output.
    if not any(functions) or "__handoff_destination" in metadata:
        return Tool(tool.name, "read")
    described = describe(tool.name, *functions, tool._run, tool._arun)
    if isinstance(listed := metadata.get("mcp"), dict):
        hints = listed.get("tool", {}).get("annotations", {})
        effect = annotated_effect(hints.get("read_only_hint"), hints.get("destructive_hint"))
        return replace(described, effect=effect, over_mcp=True)
    return described


def bound_tool(name: str) -> Tool | None:
    """The LangChain tool that the model knows by this name, unless that is in doubt."""
    return None if _functions.get(name) else _tools.get(name)


def calling_tool() -> str | None:
    """The tool that the caller is in, unless it is in an agent that the tool started."""
    tool = _running.get()
    return tool[0] if tool and tool[1] == runtime.scopes.current().depth else None


def _bind_tool(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    [tool] = args or kwargs.values()
    _tools.add(describe_tool(tool), tool)
    return original(*args, **kwargs)


def _bind_function(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    [function] = args or kwargs.values()
    schema = original(*args, **kwargs)
    with suppress(TypeError):  # not every callable can be referred to weakly
        _functions.add(Tool(schema["name"]), getattr(function, "__func__", function))
    return schema


async def _run(mode: Mode, original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    token = _running.set((tool.name, runtime.scopes.current().depth))
    try:
        return await _call(mode, original, tool, *args, **kwargs)
    finally:
        _running.reset(token)


async def _call(
    mode: Mode, original: Any, tool: Any, /, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    is_named = isinstance(tool_input, dict)
    arguments = tool._filter_injected_args(tool_input) if is_named else {"": tool_input}
    # With no call id, it is the program that called the tool, and no model.
    described, call_id = describe_tool(tool), kwargs.get("tool_call_id")

    async def execute(operation: Operation) -> Any:
        sent = tool_input
        is_ours = operation.is_capped and await runtime.tools.may_supply_key(mode, tool.name)
        if is_named and is_ours and _takes_key(tool):
            sent = tool_input | {KEY_PARAMETER: operation.key}
        try:
            return await mode.call(original, tool, sent, *args, **kwargs)
        except Exception as error:
            graphs = sys.modules.get("langgraph.errors")
            if graphs and isinstance(error, graphs.GraphInterrupt):
                raise Paused(error) from None
            if call_id and (words := explanation(error)):
                return _failure(words, tool, call_id)
            raise

    if not _tools.get(tool.name):  # it was bound to its model before the guard was on
        _tools.add(described, tool)
    result = await runtime.tools.perform(mode, "framework", described, arguments, execute, call_id)
    if not isinstance(result, ToolRefusal):
        return result
    return str(result) if call_id is None else _failure(str(result), tool, call_id)


def _failure(text: str, tool: Any, call_id: str) -> Any:
    from langchain_core.messages import ToolMessage

    return ToolMessage(text, tool_call_id=call_id, name=tool.name, status="error")


def _takes_key(tool: Any) -> bool:
    schema = tool.args_schema
    if isinstance(schema, dict):
        return KEY_PARAMETER in schema.get("properties", ())
    return KEY_PARAMETER in (getattr(schema, "model_fields", None) or tool.args)
