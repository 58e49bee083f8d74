"""Charges the calls of LangChain's tools, whether an agent or the program itself makes them."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import explanation
from outlay.hooks.frameworks.langchain.loaded import loaded_class
from outlay.hooks.frameworks.langchain.messages import answer, counted, counted_content
from outlay.hooks.frameworks.langchain.runs import (
    calling_tool,
    current_calls,
    current_run,
    running_tool,
)
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.runtime import runtime
from outlay.signatures import signature
from outlay.tools.decorator import describe
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.known import Registry, Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation, Paused

# AgentExecutor runs these to tell the model of an unknown tool, or of a reply that it cannot parse.
_ERROR_REPORTERS = {
    f"{package}.agents.{name}"
    for package in ("langchain", "langchain_classic")
    for name in ("tools.InvalidTool", "agent.ExceptionTool")
}

# What has been bound to models. LangChain never runs a plain function, so the two are kept apart.
_tools, _functions = Registry(), Registry()

# The tool that an AgentExecutor is running. It gives no call id, but its model reads the result.
observed_tool = ContextVar[object]("outlay_langchain_observed_tool", default=None)


def install(patcher: Patcher, module: ModuleType) -> None:
    base = require(module, "BaseTool")
    for name in ("_run", "_arun", "get_input_schema"):
        require(base, name)
    if not hasattr(base, "_filter_injected_args"):
        require(module, "_is_injected_arg_type")
    patcher.wrap(base, "run", in_mode(BLOCKING, _run), expects=("tool_input", "tool_call_id"))
    patcher.wrap(base, "arun", in_mode(ASYNC, _run), expects=("tool_input", "tool_call_id"))

    converters = import_module("langchain_core.utils.function_calling")
    for name, hook, parameter in (
        ("format_tool_to_openai_function", _bind_tool, "tool"),
        ("convert_python_function_to_openai_function", _bind_function, "function"),
    ):
        # These were made private during 0.3, and since then the public names are not called.
        in_use = f"_{name}" if hasattr(converters, f"_{name}") else name
        patcher.wrap(converters, in_use, hook, expects=[parameter])


def describe_tool(tool: Any) -> Tool:
    metadata, kind = tool.metadata or {}, type(tool)
    functions = getattr(tool, "func", True), getattr(tool, "coroutine", None)
    is_output_schema = not any(functions)
    reports_error = f"{kind.__module__}.{kind.__name__}" in _ERROR_REPORTERS
    if is_output_schema or reports_error or "__handoff_destination" in metadata:
        return Tool(tool.name, "read")
    described = describe(tool.name, *functions, tool._run, tool._arun)
    # LangChain's own MCP adapter, and the separate package that came before it.
    if isinstance(listed := metadata.get("mcp"), dict):
        hints = listed.get("tool", {}).get("annotations", {})
        effect = annotated_effect(hints.get("read_only_hint"), hints.get("destructive_hint"))
    elif getattr(functions[1], "__module__", None) == "langchain_mcp_adapters.tools":
        effect = annotated_effect(metadata.get("readOnlyHint"), metadata.get("destructiveHint"))
    else:
        return described
    return replace(described, effect=effect, over_mcp=True)


def bound_tool(name: str) -> Tool | None:
    """The LangChain tool of this name, unless the model may mean a plain function by it."""
    return None if _functions.get(name) else _tools.get(name)


def _bind_tool(original: Any, /, tool: Any, *args: Any, **kwargs: Any) -> Any:
    _tools.add(describe_tool(tool), tool)
    return original(tool, *args, **kwargs)


def _bind_function(original: Any, /, function: Any, *args: Any, **kwargs: Any) -> Any:
    schema = original(function, *args, **kwargs)
    with suppress(TypeError):  # Not every callable can be referred to weakly.
        _functions.add(Tool(schema["name"]), getattr(function, "__func__", function))
    return schema


async def _run(
    mode: Mode, original: Any, tool: Any, /, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    # Only a caller that gives the id of the model's call expects a message back.
    call_id, is_nested = kwargs.get("tool_call_id"), bool(calling_tool())

    def invoke(sent: Any) -> Awaitable[Any]:
        return mode.call(original, tool, sent, *args, **kwargs)

    perform = partial(_perform, mode, tool, tool_input, call_id, invoke, is_nested)
    if is_nested or not (calls := current_calls()):
        return await perform()
    return await calls.once(tool.name, tool_input, call_id, perform)


async def _perform(
    mode: Mode,
    tool: Any,
    tool_input: Any,
    call_id: str | None,
    invoke: Callable[[Any], Awaitable[Any]],
    is_nested: bool,
) -> Any:
    has_names = isinstance(tool_input, dict)
    arguments = _without_injected(tool, tool_input) if has_names else {"": tool_input}
    described = describe_tool(tool)

    async def execute(operation: Operation) -> Any:
        sent = tool_input
        may_supply = operation.is_capped and await runtime.tools.may_supply_key(mode, tool.name)
        if has_names and may_supply and _takes_key(tool):
            sent = tool_input | {KEY_PARAMETER: operation.key}
        try:
            result = await invoke(sent)
        except Exception as error:
            if isinstance(error, loaded_class("langgraph.errors", "GraphInterrupt")):
                raise Paused(error) from None
            if call_id and (words := explanation(error)):
                return answer(words, tool.name, call_id)
            raise
        count = operation.count_for("framework")
        return _shown(result, tool, call_id, count) if count and not is_nested else result

    if not _tools.get(tool.name):  # It was bound to its model before the guard was on.
        _tools.add(described, tool)
    token = running_tool.set((tool.name, runtime.scopes.current().depth))
    try:
        result = await runtime.tools.perform(
            mode, "framework", described, arguments, execute, call_id
        )
    finally:
        running_tool.reset(token)
    if not isinstance(result, ToolRefusal):
        return result
    return str(result) if call_id is None else answer(str(result), tool.name, call_id)


def _shown(result: Any, tool: Any, call_id: str | None, count: str) -> Any:
    """The result with the count, if it is on its way to a model."""
    run = current_run.get()
    if tool.return_direct or (run and run.ends_with_tools()):
        return result
    if call_id:
        return counted(result, call_id, count)
    return counted_content(result, count) if observed_tool.get() is tool else result


def _without_injected(tool: Any, arguments: dict[str, Any]) -> Any:
    """What the framework adds, such as a graph's state, would give each retry another key."""
    if hasattr(tool, "_filter_injected_args"):  # It was added during 1.0.
        return tool._filter_injected_args(arguments)
    is_injected = sys.modules["langchain_core.tools.base"]._is_injected_arg_type
    try:
        fields = signature(tool.get_input_schema()).parameters
    except Exception:  # A tool can be run even if its type hints make no schema.
        return arguments
    injected = {name for name, field in fields.items() if is_injected(field.annotation)}
    return {name: value for name, value in arguments.items() if name not in injected}


def _takes_key(tool: Any) -> bool:
    schema = tool.args_schema
    if isinstance(schema, dict):
        return KEY_PARAMETER in schema.get("properties", ())
    # A model of pydantic 1 has `__fields__`. A tool with no schema works its arguments out.
    fields = getattr(schema, "model_fields", None)
    if fields is None:
        fields = getattr(schema, "__fields__", None) or tool.args
    return KEY_PARAMETER in fields
