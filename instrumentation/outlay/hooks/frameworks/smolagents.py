"""Charges the calls of smolagents' tools, whether a model, its code or the program makes them."""

import sys
from collections.abc import Iterator
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.errors import BudgetUnenforceable, OutlayError
from outlay.hooks.http.sending import above_retries
from outlay.hooks.patching import Patcher, require
from outlay.hooks.sdks.refusals import carrying, unwrapping
from outlay.modes import BLOCKING, run_blocking
from outlay.runtime import runtime
from outlay.tools import notices
from outlay.tools.decorator import describe
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.known import Tool
from outlay.tools.operations import Operation

_FINAL_ANSWER = "final_answer"
_BUILT_IN_READS = {"transcriber", "user_input", "visit_webpage", "web_search", "wikipedia_search"}
_MCP_ADAPTER = "mcpadapt.smolagents_adapter"

# The tool whose result an agent is about to show to its model.
_for_model: ContextVar[object] = ContextVar("outlay_smolagents_for_model", default=None)
# The tool that is running, and each `__call__` that its call has passed through.
_running: ContextVar[tuple[object, ...]] = ContextVar("outlay_smolagents_running", default=(None,))


def install(patcher: Patcher, agents: ModuleType) -> None:
    patcher.wrap(require(agents, "Tool"), "__call__", _call)
    patcher.wrap(agents.ToolCallingAgent, "execute_tool_call", _execute_tool_call, ("tool_name",))
    patcher.wrap(agents.MultiStepAgent, "provide_final_answer", _provide_final_answer)

    def step(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return _step(patcher, agents, agent, partial(original, agent, *args, **kwargs))

    for name in ("AgentGenerationError", "LocalPythonExecutor"):
        require(agents, name)
    for kind in (agents.ToolCallingAgent, agents.CodeAgent):
        patcher.wrap(kind, "_step_stream", step)
    models = import_module("smolagents.models")
    if hasattr(models, "is_rate_limit_error"):
        patcher.wrap(models, "is_rate_limit_error", _is_rate_limit_error, ("exception",))


def _describe(tool: Any) -> Tool:
    described = describe(tool.name, getattr(tool, "forward", None), type(tool).__call__)
    if type(tool).__module__ == _MCP_ADAPTER:
        return replace(described, effect=_listed_over_mcp(tool.name).effect, over_mcp=True)
    if not described.effect and (tool.name == _FINAL_ANSWER or _is_built_in_read(tool)):
        return replace(described, effect="read")
    return described


def _listed_over_mcp(name: str) -> Tool:
    """The adapter changes a server's names into ones that Python allows."""
    rename = getattr(sys.modules[_MCP_ADAPTER], "_sanitize_function_name", str)
    declared = runtime.declared_tools
    listed = [each for each in list(declared.by_name) if each.isascii() and rename(each) == name]
    return (declared.get(listed[0]) if len(listed) == 1 else None) or Tool(name)


def _is_built_in_read(tool: Any) -> bool:
    if type(tool).__module__ != "smolagents.default_tools":  # A subclass could do anything.
        return False
    if tool.name == "python_interpreter":  # With further imports it can reach files and hosts.
        return set(tool.authorized_imports) <= set(type(tool)().authorized_imports)
    return tool.name in _BUILT_IN_READS


def _step(patcher: Patcher, agents: ModuleType, agent: Any, start: Any) -> Iterator[Any]:
    base = getattr(agents, "BaseTool", agents.Tool)
    tools = [tool for tool in agent.tools.values() if isinstance(tool, base)]
    for tool in tools:
        # A tool's class may have a `__call__` of its own, which need not reach that of `Tool`.
        owner = next(kind for kind in type(tool).__mro__ if "__call__" in vars(kind))
        patcher.wrap(owner, "__call__", _call)
    described = [*map(_describe, tools), *(Tool(name, "read") for name in agent.managed_agents)]
    if executor := getattr(agent, "python_executor", None):
        is_local = isinstance(executor, agents.LocalPythonExecutor)
        run_blocking(_offer_to_code(described, None if is_local else executor))
    with unwrapping(agents.AgentGenerationError), closing(start()) as events:
        while True:
            # What the program does between two events is not the agent's doing.
            with runtime.tools.known.expecting(certain=described):
                event = next(events, events)
            if event is events:
                return
            yield event


async def _offer_to_code(tools: list[Tool], remote_executor: object) -> None:
    path, known = await runtime.scopes.resolve(BLOCKING), runtime.tools.known
    # These are offered in the prompt, so the request does not show what a refusal may suggest.
    known.remember_offer(path.run_id, [tool.name for tool in tools])
    if remote_executor is None:
        return
    left = await runtime.client.remaining_or_fail_open(BLOCKING, path)
    rules, capped = await runtime.client.rules(BLOCKING), (left and left["tools"]) or {}
    if unseen := [t.name for t in tools if (known.effect_of(t, rules) or "destructive") in capped]:
        raise BudgetUnenforceable(
            f"Outlay cannot enforce a tool cap on {', '.join(unseen)}, since smolagents' "
            f"{type(remote_executor).__name__} runs tools where Outlay cannot see them. Use the "
            "local executor or a ToolCallingAgent, or classify as read each tool that only reads."
        )


def _execute_tool_call(
    original: Any, agent: Any, /, tool_name: str, *args: Any, **kwargs: Any
) -> Any:
    # The final answer goes to the program.
    token = _for_model.set(None if tool_name == _FINAL_ANSWER else agent.tools.get(tool_name))
    try:
        return original(agent, tool_name, *args, **kwargs)
    finally:
        _for_model.reset(token)


def _call(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    running, *passed = _running.get()
    # A subclass's `__call__` has charged this one. A tool that calls itself is charged again.
    is_charged = running is tool and original not in passed
    token = _running.set((tool, original, *(passed if is_charged else ())))
    try:
        if is_charged:
            return original(tool, *args, **kwargs)
        if hasattr(tool, "langchain_tool"):  # LangChain's hook charges it.
            result = original(tool, *args, **kwargs)
        else:
            result = run_blocking(_perform(original, tool, args, kwargs))
    finally:
        _running.reset(token)
    # A tool may pass on the refusal of one that it calls, and a final answer may quote one.
    is_passed_on = notices.is_refusal(result) and tool.name != _FINAL_ANSWER
    if not (is_passed_on or isinstance(result, notices.ToolRefusal)):
        return result
    if _for_model.get() is tool:
        return str(result)
    raise OutlayError(str(result))  # Code would take any value to mean that the tool ran.


async def _perform(original: Any, tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs = getattr(tool, "inputs", {})
    is_packed = len(args) == 1 and isinstance(args[0], dict) and args[0].keys() <= inputs.keys()
    arguments = (args[0] if is_packed else dict(zip(inputs, args, strict=False))) | kwargs

    async def execute(operation: Operation) -> Any:
        may_take_key = operation.is_capped and KEY_PARAMETER in inputs
        if may_take_key and await runtime.tools.may_supply_key(BLOCKING, tool.name):
            result = original(tool, **arguments | {KEY_PARAMETER: operation.key})
        else:
            result = original(tool, *args, **kwargs)
        count = operation.count_for("framework")
        if count and _for_model.get() is tool and isinstance(result, str):
            return _with_count(result, count)
        return result

    named = {name: value for name, value in arguments.items() if name != "sanitize_inputs_outputs"}
    return await runtime.tools.perform(BLOCKING, "framework", _describe(tool), named, execute)


def _with_count(result: str, count: str) -> str:
    """smolagents has types of its own for text and for audio, and both are strings."""
    return (
        result if type(result).__name__ == "AgentAudio" else notices.with_count(str(result), count)
    )


def _is_rate_limit_error(original: Any, /, exception: BaseException) -> Any:
    """smolagents retries any error with 429 in its text, which a run's id or an amount may have."""
    return not isinstance(exception, OutlayError) and original(exception)


def _provide_final_answer(original: Any, agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    """When an agent is out of steps, smolagents would give an error's text as its answer."""
    model = _StandIn(agent.model, generate=carrying(BLOCKING, agent.model.generate))
    stand_in = _StandIn(agent, model=model)
    return run_blocking(above_retries(BLOCKING, original, stand_in, *args, **kwargs))


class _StandIn:
    """An object with some attributes replaced, for one caller alone."""

    def __init__(self, real: object, **replaced: object) -> None:
        self._real = real
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
