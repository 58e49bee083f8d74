"""Charges the function tools of openai-agents, hides their keys and adds `request_budget`.

Its shell, patch and computer tools are not hooked. They are charged when the model asks for them.
"""

import copy
import inspect
import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import explanation
from outlay.hooks.frameworks.openai_agents.results import current_results
from outlay.hooks.frameworks.stopped import STOPPED, is_outlays
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.tools import approval
from outlay.tools.decorator import DECLARATION, describe
from outlay.tools.keys import KEY_PARAMETER, without_key
from outlay.tools.known import REQUEST_BUDGET, Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation


def install(patcher: Patcher, agents: ModuleType, loop: ModuleType) -> None:
    patcher.wrap(require(agents, "AgentBase"), "get_all_tools", _get_all_tools)
    patcher.wrap(loop, "get_handoffs", _get_handoffs)

    tools = import_module("agents.tool")
    require(require(tools, "FunctionTool"), "_is_agent_tool")
    name, hook = "invoke_function_tool", _invoke_tool
    if hasattr(tools, "_invoke_function_tool_with_metadata"):  # From 0.19, all calls go to this.
        require(tools, "_FunctionToolInvocationResult", ["is_sdk_generated_error"])
        name, hook = "_invoke_function_tool_with_metadata", _invoke_tool_with_metadata
    for module in (tools, import_module("agents.run_internal.tool_execution")):
        patcher.wrap(module, name, hook, expects=["function_tool", "context", "arguments"])

    require(tools, "default_tool_error_function")
    on_failure = "maybe_invoke_function_tool_failure_error_function"
    patcher.wrap(tools, on_failure, _explain_failure, expects=["context", "error"])


async def _get_handoffs(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    handoffs = await original(*args, **kwargs)
    runtime.tools.known.will_dispatch(Tool(handoff.tool_name, "read") for handoff in handoffs)
    return handoffs


async def _get_all_tools(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The tools for the next request, with `request_budget` and without their operation keys."""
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


def from_mcp_tool(original: Any, util: Any, /, tool: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep an MCP tool's annotations with the function tool that is made of it."""
    made = original(util, tool, *args, **kwargs)
    # The fields' names differ between mcp 1 and 2, but their names in JSON do not.
    hints = tool.annotations.model_dump(by_alias=True) if tool.annotations else {}
    effect = annotated_effect(hints.get("readOnlyHint"), hints.get("destructiveHint"))
    setattr(made, DECLARATION, Tool(made.name, effect, over_mcp=True))
    return made


def _describe(tool: Any) -> Tool:
    if tool._is_agent_tool:
        return Tool(tool.name, "read")
    return describe(tool.name, tool, _function_of(tool), tool.on_invoke_tool)


def _function_of(tool: Any) -> Any:
    """The function that `function_tool` was given. Before 0.19.2 only a closure holds it."""
    invoke = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    if hasattr(tool, "__wrapped__") or not inspect.isfunction(invoke):
        return getattr(tool, "__wrapped__", None)
    return inspect.getclosurevars(invoke).nonlocals.get("the_func")


def _parse(arguments: str) -> dict[str, Any]:
    """Arguments that are not a JSON object go under an empty name. The framework rejects them."""
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = arguments
    return parsed if isinstance(parsed, dict) else {"": parsed}


async def _invoke_tool(original: Any, /, **kwargs: Any) -> Any:
    return await _perform(original, kwargs, str)


async def _invoke_tool_with_metadata(original: Any, /, **kwargs: Any) -> Any:
    from agents.tool import _FunctionToolInvocationResult

    # It is marked as an error so that it is not checked against the tool's output schema.
    failure = partial(_FunctionToolInvocationResult, is_sdk_generated_error=True)
    return await _perform(original, kwargs, failure)


async def _perform(original: Any, kwargs: dict[str, Any], failure: Callable[[str], Any]) -> Any:
    """`failure` makes the result of a call that Outlay answers in the tool's place."""
    tool, arguments = kwargs["function_tool"], _parse(kwargs["arguments"])
    call_id, results = getattr(kwargs["context"], "tool_call_id", None), current_results.get()

    async def execute(operation: Operation) -> Any:
        sent = kwargs
        if hasattr(tool, "_outlay_supplies_key") and "" not in arguments:
            sent = kwargs | {"arguments": json.dumps(arguments | {KEY_PARAMETER: operation.key})}
        result = await original(**sent)
        if results and not getattr(tool, "output_json_schema", None):
            results.counts[call_id] = operation.count_for("framework")
        return result

    # A call that the tool makes itself goes back to its code, so it gets no count or answer.
    token = current_results.set(None)
    try:
        result = await runtime.tools.perform(
            ASYNC, "framework", _describe(tool), arguments, execute, call_id
        )
    except Exception as error:
        if not results:
            raise
        return failure(results.held.answer(error))
    finally:
        current_results.reset(token)
    return failure(str(result)) if isinstance(result, ToolRefusal) else result


async def _explain_failure(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Tell the model what stopped the call, unless the program has its own words for errors."""
    from agents import default_tool_error_function

    message, error = await original(*args, **kwargs), kwargs["error"]
    words = explanation(error) or (is_outlays(error) and STOPPED)
    is_default = words and message == default_tool_error_function(kwargs["context"], error)
    return words if is_default else message
