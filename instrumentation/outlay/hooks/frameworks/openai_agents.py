"""openai-agents: scopes for its runs and handoffs, and charges for its function tools.

Its shell, patch and computer tools are not hooked. They are charged when the model asks for them.
"""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import agent_scope, explanation, open_agent
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.scopes.current import Inside
from outlay.scopes.opening import OpenScopes
from outlay.scopes.path import ScopePath
from outlay.tools import approval
from outlay.tools.decorator import DECLARATION, describe
from outlay.tools.keys import KEY_PARAMETER, without_key
from outlay.tools.known import REQUEST_BUDGET, Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation

_LOOP = "agents.run_internal.run_loop"


def install(patcher: Patcher, agents: ModuleType) -> None:
    # This comes first because the program may have an `agents` package of its own, whose modules
    # must not be imported.
    require(agents, "Runner")
    run, loop = import_module("agents.run"), import_module(_LOOP)
    _install_scopes(patcher, run, loop)
    _install_tools(patcher, import_module("agents.tool"))
    patcher.wrap(require(agents, "AgentBase"), "get_all_tools", _get_all_tools)
    patcher.wrap(loop, "get_handoffs", _get_handoffs)


def install_mcp(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(require(module, "MCPUtil"), "to_function_tool", _from_mcp_tool, expects=["tool"])


def _install_scopes(patcher: Patcher, run: ModuleType, loop: ModuleType) -> None:
    # From 0.21, `run` removes a failed run's data from the frames that it called. The hook goes
    # beneath it, so that the hook's frames are cleaned too.
    runner = require(run, "AgentRunner")
    method = "_run_impl" if hasattr(runner, "_run_impl") else "run"
    patcher.wrap(runner, method, _run, expects=["starting_agent", "input"])

    require(run, "RunResultStreaming", ["is_complete", "_event_queue"])
    require(loop, "QueueCompleteSentinel")
    expects = ["starting_agent", "streamed_result"]
    patcher.wrap(run, "start_streaming", _run_streamed, expects)

    # From 0.14, a turn is given its agent inside an `AgentBindings`.
    if has_bindings := hasattr(loop, "AgentBindings"):
        require(loop, "AgentBindings", ["public_agent"])
    for module, name in (
        (run, "run_single_turn"),
        (run, "resolve_interrupted_turn"),
        (loop, "run_single_turn_streamed"),
        (loop, "resolve_interrupted_turn"),
    ):
        patcher.wrap(module, name, _take_turn, expects=["bindings" if has_bindings else "agent"])


def _install_tools(patcher: Patcher, tools: ModuleType) -> None:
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


# Scopes


class _Handoffs:
    """The scopes of the agents that a run is handed to: siblings, under the one it began with."""

    def __init__(self, first: ScopePath, name: str) -> None:
        self._first, self._first_name = first, name
        self._name = name
        self.opened = OpenScopes(runtime.scopes, first)

    def switch_to(self, name: str) -> ScopePath:
        if name != self._name:
            self.opened.close()
            self._name, self.opened = name, OpenScopes(runtime.scopes, self._first)
            if name != self._first_name:
                self.opened.add(agent_scope(self._first, name) | {"handoff": True})
        return self.opened.path


_handoffs: ContextVar[_Handoffs | None] = ContextVar("outlay_handoffs", default=None)


async def _run(
    original: Any, runner: Any, /, starting_agent: Any, input: Any, *args: Any, **options: Any
) -> Any:
    run = partial(original, runner, starting_agent, input, *args, **options)
    return await _in_agents_scope(run, starting_agent.name, options, input)


async def _run_streamed(original: Any, /, *args: Any, **options: Any) -> Any:
    run, name = partial(original, *args, **options), options["starting_agent"].name
    try:
        return await _in_agents_scope(run, name, options, options.get("run_state"))
    except Exception:
        # A run that is refused before it starts must still end its stream, or its reader hangs.
        if not (result := options["streamed_result"]).is_complete:
            result.is_complete = True
            result._event_queue.put_nowait(import_module(_LOOP).QueueCompleteSentinel())
        raise


async def _in_agents_scope(
    run: Callable[[], Awaitable[Any]], name: str, options: dict[str, Any], state: Any
) -> Any:
    is_subagent = runtime.scopes.current().is_in_agent
    conversation = None if is_subagent else await _conversation(options, state)
    opened = await open_agent(ASYNC, name, conversation)
    with opened, opened.inside(), runtime.tools.known.expecting():
        token = _handoffs.set(handoffs := _Handoffs(opened.path, name))
        try:
            return await run()
        except BaseException as error:
            handoffs.opened.close(error)
            raise
        finally:
            handoffs.opened.close()
            _handoffs.reset(token)


async def _conversation(options: dict[str, Any], state: Any) -> object:
    """The id of the run's thread. `state` is a `RunState` if the run is being resumed."""
    from agents import get_current_trace

    if named := options.get("conversation_id") or getattr(state, "_conversation_id", None):
        return named
    if (session := options.get("session")) is not None:
        # A session that OpenAI stores has no id until it is first used, which is about to happen.
        start = getattr(session, "_get_session_id", None)
        return await start() if start else getattr(session, "session_id", None)
    # Before 0.21 the config is still as the program gave it, so it may be a dict or None.
    config = options.get("run_config")
    group = (
        config.get("group_id") if isinstance(config, dict) else getattr(config, "group_id", None)
    )
    return group or getattr(get_current_trace(), "group_id", None)


async def _take_turn(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Make one request to the model, and run its tools, in the scope of the agent now in charge."""
    if not (handoffs := _handoffs.get()):  # The run began before the guard was on.
        return await original(*args, **kwargs)
    agent = kwargs.get("bindings") or kwargs.get("agent") or args[1]
    with Inside(handoffs.switch_to(getattr(agent, "public_agent", agent).name)):
        return await original(*args, **kwargs)


async def _explain_failure(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Tell the model that a subagent ran out, unless the program has its own words for errors."""
    from agents import default_tool_error_function

    message, error = await original(*args, **kwargs), kwargs["error"]
    words = explanation(error)
    is_default = words and message == default_tool_error_function(kwargs["context"], error)
    return words if is_default else message


# Tools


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


def _from_mcp_tool(original: Any, util: Any, /, tool: Any, *args: Any, **kwargs: Any) -> Any:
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
    result = await _perform(original, kwargs)
    return str(result) if isinstance(result, ToolRefusal) else result


async def _invoke_tool_with_metadata(original: Any, /, **kwargs: Any) -> Any:
    result = await _perform(original, kwargs)
    if not isinstance(result, ToolRefusal):
        return result
    from agents.tool import _FunctionToolInvocationResult

    # It is marked as an error so that it is not checked against the tool's output schema.
    return _FunctionToolInvocationResult(str(result), is_sdk_generated_error=True)


async def _perform(original: Any, kwargs: dict[str, Any]) -> Any:
    tool, arguments = kwargs["function_tool"], _parse(kwargs["arguments"])

    async def execute(operation: Operation) -> Any:
        sent = kwargs
        if hasattr(tool, "_outlay_supplies_key") and "" not in arguments:
            sent = kwargs | {"arguments": json.dumps(arguments | {KEY_PARAMETER: operation.key})}
        return await original(**sent)

    call_id = getattr(kwargs["context"], "tool_call_id", None)
    return await runtime.tools.perform(
        ASYNC, "framework", _describe(tool), arguments, execute, call_id
    )
