"""Function tools of openai-agents. Its shell, patch and computer tools are left to the gate."""

import copy
import json
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.tools import approval
from outlay.tools.decorator import describe
from outlay.tools.keys import KEY_PARAMETER, without_key
from outlay.tools.known import REQUEST_BUDGET, Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation

_INVOKE = "_invoke_function_tool_with_metadata"


def install(patcher: Patcher, agents: ModuleType) -> None:
    for module in ("agents.tool", "agents.run_internal.tool_execution"):
        expects = ("function_tool", "context", "arguments")
        patcher.wrap(import_module(module), _INVOKE, _invoke, expects)
    require(agents.tool, "_FunctionToolInvocationResult")
    patcher.wrap(require(agents, "AgentBase"), "get_all_tools", _get_all_tools)
    patcher.wrap(import_module("agents.run_internal.run_loop"), "get_handoffs", _get_handoffs)


async def _get_handoffs(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    handoffs = await original(*args, **kwargs)
    runtime.tools.known.will_dispatch(Tool(handoff.tool_name, "read") for handoff in handoffs)
    return handoffs


async def _get_all_tools(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    from agents import FunctionTool

    tools = await original(agent, *args, **kwargs)
    if not tools:
        return tools
    rules = await runtime.client.rules(ASYNC)
    tools = [await _as_shown(tool) if isinstance(tool, FunctionTool) else tool for tool in tools]
    if rules["approvals"] and all(tool.name != REQUEST_BUDGET for tool in tools):
        offer = approval.REQUEST_BUDGET_TOOL
        tools.append(
            FunctionTool(offer["name"], offer["description"], offer["parameters"], _request_budget)
        )
    runtime.tools.known.will_dispatch(
        _describe(tool) for tool in tools if isinstance(tool, FunctionTool)
    )
    return tools


async def _as_shown(tool: Any) -> Any:
    if not await runtime.tools.supplies_key(ASYNC, tool.name, tool.params_json_schema):
        return tool
    shown = copy.copy(tool)
    shown.params_json_schema = without_key(tool.params_json_schema)
    shown._outlay_supplies_key = True
    return shown


async def _request_budget(context: Any, arguments: str) -> str:
    return await approval.request_budget(ASYNC, runtime.tools, _parse(arguments))


def _describe(tool: Any) -> Tool:
    if tool._is_agent_tool:
        return Tool(tool.name, "read")
    described = describe(tool.name, getattr(tool, "__wrapped__", None), tool.on_invoke_tool)
    if tool._mcp_tool_binding is None:
        return described
    hints = tool._mcp_annotations
    effect = hints and annotated_effect(hints.read_only_hint, hints.destructive_hint)
    return replace(described, effect=effect, over_mcp=True)


def _parse(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = arguments  # the framework tells the model
    return parsed if isinstance(parsed, dict) else {"": parsed}


async def _invoke(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    tool, arguments = kwargs["function_tool"], _parse(kwargs["arguments"])

    async def execute(operation: Operation) -> Any:
        sent = kwargs
        if hasattr(tool, "_outlay_supplies_key") and "" not in arguments:
            sent = kwargs | {"arguments": json.dumps(arguments | {KEY_PARAMETER: operation.key})}
        return await original(*args, **sent)

    call_id = getattr(kwargs["context"], "tool_call_id", None)
    result = await runtime.tools.perform(
        ASYNC, "framework", _describe(tool), arguments, execute, call_id
    )
    if isinstance(result, ToolRefusal):
        from agents.tool import _FunctionToolInvocationResult

        # As an error, so that it is not held to the tool's output schema.
        return _FunctionToolInvocationResult(str(result), is_sdk_generated_error=True)
    return result
