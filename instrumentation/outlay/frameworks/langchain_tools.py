"""Calls of LangChain's tools, whether LangGraph or the program itself makes them."""

import sys
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.patching import check_fit, part, patch
from outlay.tools import known
from outlay.tools.effects import Tool, annotated_effect
from outlay.tools.functions import describe
from outlay.tools.keys import KEY_PARAMETER, is_opted_in
from outlay.tools.operations import Operation, Paused, current_rules, perform
from outlay.tools.wording import ToolRefusal
from outlay.waiting import ASYNC, BLOCKING, Mode, run_blocking

bound_tools = known.Registry()


def install(module: ModuleType) -> None:
    base = part(module, "BaseTool")
    check_fit(base, "_filter_injected_args")
    patch(base, "run", _run, expects=("tool_input", "tool_call_id"))
    patch(base, "arun", _arun, expects=("tool_input", "tool_call_id"))
    converters = import_module("langchain_core.utils.function_calling")
    patch(converters, "_format_tool_to_openai_function", _bind, expects=("tool",))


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


def _bind(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    [tool] = args or kwargs.values()
    bound_tools.add(describe_tool(tool), tool)
    return wrapped(*args, **kwargs)


def _run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    return run_blocking(_call(BLOCKING, wrapped, tool, *args, **kwargs))


async def _arun(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    return await _call(ASYNC, wrapped, tool, *args, **kwargs)


async def _call(
    mode: Mode, wrapped: Any, tool: Any, /, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    is_named = isinstance(tool_input, dict)
    arguments = tool._filter_injected_args(tool_input) if is_named else {"": tool_input}
    described, call_id = describe_tool(tool), kwargs.get("tool_call_id")

    async def execute(operation: Operation) -> Any:
        sent = tool_input
        if is_named and is_opted_in(tool.name, await current_rules(mode)) and _takes_key(tool):
            sent = tool_input | {KEY_PARAMETER: operation.key}
        try:
            return await mode.call(wrapped, sent, *args, **kwargs)
        except Exception as error:
            graphs = sys.modules.get("langgraph.errors")
            if graphs and isinstance(error, graphs.GraphInterrupt):
                raise Paused(error) from None
            raise

    if not bound_tools.get(tool.name):  # it was bound to its model before the guard was on
        bound_tools.add(described, tool)
    result = await perform(mode, "framework", described, arguments, execute, call_id)
    if not isinstance(result, ToolRefusal):
        return result
    if call_id is None:
        return str(result)
    from langchain_core.messages import ToolMessage

    return ToolMessage(str(result), tool_call_id=call_id, name=tool.name, status="error")


def _takes_key(tool: Any) -> bool:
    schema = tool.args_schema
    if isinstance(schema, dict):
        return KEY_PARAMETER in schema.get("properties", ())
    return KEY_PARAMETER in (getattr(schema, "model_fields", None) or tool.args)
