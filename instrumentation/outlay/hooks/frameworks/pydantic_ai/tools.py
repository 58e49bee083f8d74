"""Charges the tools of pydantic-ai agents, hides their operation keys and adds `request_budget`.

In every release a `ToolManager` lists the tools of each step in `for_run_step`, and runs one by
calling its toolset's `call_tool`. The private methods between those two change often.
"""

import json
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import Any

import wrapt

from outlay.hooks.frameworks.pydantic_ai.results import begin_step, show_count
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.protocol import Effect
from outlay.runtime import runtime
from outlay.tools import approval
from outlay.tools.decorator import describe
from outlay.tools.keys import KEY_PARAMETER, without_key
from outlay.tools.known import REQUEST_BUDGET, Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation, Paused

_PLACEHOLDER_KEY = {KEY_PARAMETER: "0" * 32}


def install(patcher: Patcher, _: ModuleType) -> None:
    from pydantic_ai import agent, exceptions, tools
    from pydantic_ai.toolsets import combined, function

    require(combined, "_CombinedToolsetTool", expects=("source_tool", "args_validator"))
    require(function, "FunctionToolsetTool", expects=("call_func",))
    require(exceptions, "ApprovalRequired")
    require(tools.Tool, "from_schema")
    manager = require(agent, "ToolManager")  # Its own module has moved, but this one imports it.
    patcher.wrap(manager, "__init__", _init_manager, expects=("toolset", "tools", "ctx"))
    patcher.wrap(manager, "for_run_step", _for_run_step)


def fail_without_retry(message: str) -> str:
    """End a tool call with a message for the model.

    `ModelRetry` would not do, because a run fails after a few of those. Releases before 2.16 have
    no `ToolFailed`, so there the message is returned as the tool's result.
    """
    from pydantic_ai import exceptions

    if hasattr(exceptions, "ToolFailed"):
        raise exceptions.ToolFailed(message)
    return message


def _init_manager(original: Any, manager: Any, /, *args: Any, **kwargs: Any) -> None:
    """A tool that runs other tools makes a manager for them, and does not call `for_run_step`."""
    original(manager, *args, **kwargs)
    _charge_calls_of(manager)


def _charge_calls_of(manager: Any) -> None:
    if not isinstance(manager.toolset, _ChargedToolset):
        manager.toolset = _ChargedToolset(manager.toolset)


class _ChargedToolset(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A manager's toolset, whose calls are charged before they run."""

    async def call_tool(self, name: str, tool_args: Any, ctx: Any, tool: Any) -> Any:
        from pydantic_ai.exceptions import ApprovalRequired

        toolset = tool.toolset if tool.toolset is _approval_toolset() else self.__wrapped__
        if tool.tool_def.kind == "output":
            return await toolset.call_tool(name, tool_args, ctx, tool)

        async def execute(operation: Operation) -> Any:
            arguments = tool_args
            if isinstance(tool.args_validator, _KeyValidator):
                arguments = tool_args | {KEY_PARAMETER: operation.key}
            try:
                result = await toolset.call_tool(name, arguments, ctx, tool)
            except ApprovalRequired as waiting:
                raise Paused(waiting) from None
            if not getattr(tool.tool_def, "include_return_schema", None):
                show_count(operation)
            return result

        result = await runtime.tools.perform(
            ASYNC, "framework", _describe(name, tool), tool_args, execute, ctx.tool_call_id
        )
        return fail_without_retry(str(result)) if isinstance(result, ToolRefusal) else result


async def _for_run_step(original: Any, previous: Any, /, *args: Any, **kwargs: Any) -> Any:
    begin_step()
    manager = await original(previous, *args, **kwargs)
    if manager is previous or not manager.tools:
        return manager
    _charge_calls_of(manager)  # A subclass may have an `__init__` of its own.
    rules = await runtime.client.rules(ASYNC)
    tools = {name: await _with_key_hidden(name, tool) for name, tool in manager.tools.items()}
    manager.tools = tools
    if rules["approvals"] and REQUEST_BUDGET not in tools and any(map(_can_act, tools.values())):
        tools |= await _approval_toolset().get_tools(manager.ctx)
    # The program runs an external tool itself, so that is charged when a reply asks for it.
    runtime.tools.known.will_dispatch(
        _describe(name, tool) for name, tool in tools.items() if tool.tool_def.kind != "external"
    )
    return manager


def _can_act(tool: Any) -> bool:
    """Whether pydantic-ai runs the tool, and for something other than the agent's output."""
    return tool.tool_def.kind not in ("output", "external")


@cache
def _approval_toolset() -> Any:
    from pydantic_ai import tools, toolsets

    async def request_budget(**arguments: Any) -> str:
        return await approval.request_budget(ASYNC, runtime.tools, arguments)

    offer = approval.REQUEST_BUDGET_TOOL
    tool = tools.Tool.from_schema(
        request_budget, offer["name"], offer["description"], offer["parameters"]
    )
    return toolsets.FunctionToolset([tool])


async def _with_key_hidden(name: str, tool: Any) -> Any:
    schema = tool.tool_def.parameters_json_schema
    if not (_can_act(tool) and await runtime.tools.supplies_key(ASYNC, name, schema)):
        return tool
    definition = replace(tool.tool_def, parameters_json_schema=without_key(schema))
    return replace(tool, tool_def=definition, args_validator=_KeyValidator(tool.args_validator))


@dataclass
class _KeyValidator:
    """Checks arguments with a placeholder for the key, since the real key is derived from them."""

    validator: Any

    def validate_python(self, arguments: Any, **options: Any) -> Any:
        if isinstance(arguments, dict):
            arguments = arguments | _PLACEHOLDER_KEY
        return self.validator.validate_python(arguments, **options)

    def validate_json(self, text: str, **options: Any) -> Any:
        with suppress(ValueError, TypeError):  # The real validator tells the model of bad JSON.
            text = json.dumps(json.loads(text) | _PLACEHOLDER_KEY)
        return self.validator.validate_json(text, **options)


def _describe(name: str, tool: Any) -> Tool:
    """What Outlay knows of a tool, from its decorator or else from its annotations."""
    definition = tool.tool_def
    # Each toolset that combines others wraps their tools. The innermost has the function.
    while source := getattr(tool, "source_tool", None):
        tool = source
    if definition.kind == "output" or _finds_other_tools(definition, tool):
        return Tool(name, "read")
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    described = describe(name, getattr(schema, "function", None))
    over_mcp, effect = _mcp_effect(definition, tool)
    if hints := getattr(definition, "annotations", None):  # Any tool can have these, from 2.79.
        effect = annotated_effect(hints.read_only, hints.destructive)
    return replace(described, effect=described.effect or effect, over_mcp=over_mcp)


def _finds_other_tools(definition: Any, tool: Any) -> bool:
    """Whether pydantic-ai added the tool so that the model can load more. It changes nothing."""
    if hasattr(definition, "tool_kind"):
        return definition.tool_kind in ("tool-search", "capability-load")
    return type(tool).__name__ == "_SearchTool"  # before 1.95


def _mcp_effect(definition: Any, tool: Any) -> tuple[bool, Effect | None]:
    """Whether the tool is on an MCP server, and the effect that the server claims for it."""
    metadata = getattr(definition, "metadata", None) or {}
    if {"meta", "annotations"} <= metadata.keys():
        hints = metadata["annotations"] or {}  # Some releases spell them as mcp 2 does in Python.
        return True, annotated_effect(
            hints.get("readOnlyHint", hints.get("read_only_hint")),
            hints.get("destructiveHint", hints.get("destructive_hint")),
        )
    # The first releases drop the annotations, but the MCP hook saw them in the server's listing.
    mcp = sys.modules.get("pydantic_ai.mcp")
    if tool.args_validator is getattr(mcp, "TOOL_SCHEMA_VALIDATOR", None):
        listed = runtime.declared_tools.get(_name_on_server(tool))
        return True, listed.effect if listed else None
    return False, None


def _name_on_server(tool: Any) -> str:
    """The tool's name before any toolset prefixed or renamed it."""
    name: str = tool.tool_def.name
    toolset = tool.toolset
    while toolset is not None:
        if prefix := getattr(toolset, "prefix", None) or getattr(toolset, "tool_prefix", None):
            name = name.removeprefix(f"{prefix}_")
        name = getattr(toolset, "name_map", {}).get(name, name)
        toolset = getattr(toolset, "wrapped", None)
    return name
