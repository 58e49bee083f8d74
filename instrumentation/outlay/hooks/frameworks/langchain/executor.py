"""AgentExecutor, which is the agent of LangChain 0.3 and lives on in langchain-classic."""

from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import explanation
from outlay.hooks.frameworks.langchain.runs import AgentRun, config_in, current_run
from outlay.hooks.frameworks.langchain.tools import observed_tool
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.runtime import runtime
from outlay.scopes import generators
from outlay.tools import approval
from outlay.tools.known import REQUEST_BUDGET


def install(patcher: Patcher, module: ModuleType) -> None:
    executor = require(module, "AgentExecutor")
    for mode, prefix in ((BLOCKING, ""), (ASYNC, "a")):
        patcher.wrap(executor, f"{prefix}invoke", in_mode(mode, _invoke), ["config"])
        patcher.wrap(
            executor,
            f"_{prefix}perform_agent_action",
            in_mode(mode, _perform_action),
            ["name_to_tool_map", "color_mapping", "agent_action"],
        )
    patcher.wrap(executor, "stream", _stream, ["config"])
    patcher.wrap(executor, "astream", _astream, ["config"])
    iterator = require(module, "AgentExecutorIterator")
    require(iterator, "agent_executor")
    patcher.wrap(iterator, "__iter__", _iterate)
    patcher.wrap(iterator, "__aiter__", _aiterate)


def _run_of(executor: Any, config: Any = None) -> AgentRun:
    from langchain_core.runnables import ensure_config

    tools = {tool.name: tool for tool in executor.tools}
    return AgentRun(executor, "AgentExecutor", tools, ensure_config(config))


async def _invoke(mode: Mode, original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = await _run_of(executor, config_in(args, kwargs)).begin(mode)
    with run.scopes, run.inside():
        return await mode.call(original, executor, *args, **kwargs)


def _stream(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = _run_of(executor, config_in(args, kwargs))
    return generators.in_scope(original(executor, *args, **kwargs), run.begin)


def _astream(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = _run_of(executor, config_in(args, kwargs))
    return generators.in_scope_async(original(executor, *args, **kwargs), run.begin)


def _iterate(original: Any, iterator: Any) -> Any:
    steps, run = original(iterator), _new_run(iterator)
    return generators.in_scope(steps, run.begin) if run else steps


def _aiterate(original: Any, iterator: Any) -> Any:
    steps, run = original(iterator), _new_run(iterator)
    return generators.in_scope_async(steps, run.begin) if run else steps


def _new_run(iterator: Any) -> AgentRun | None:
    """An iterator from `iter` needs a run. One that `stream` made is inside its run already."""
    run, executor = current_run.get(), iterator.agent_executor
    return None if run and run.agent is executor else _run_of(executor)


async def _perform_action(
    mode: Mode,
    original: Any,
    executor: Any,
    /,
    name_to_tool_map: dict[str, Any],
    color_mapping: Any,
    agent_action: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Answer `request_budget`, and tell the model of a subagent that ran out in a tool."""
    from langchain_core.agents import AgentStep

    if agent_action.tool == REQUEST_BUDGET and REQUEST_BUDGET not in name_to_tool_map:
        given = agent_action.tool_input
        arguments = given if isinstance(given, dict) else {}
        verdict = await approval.request_budget(mode, runtime.tools, arguments)
        return AgentStep(action=agent_action, observation=verdict)
    token = observed_tool.set(name_to_tool_map.get(agent_action.tool))
    try:
        return await mode.call(
            original, executor, name_to_tool_map, color_mapping, agent_action, *args, **kwargs
        )
    except Exception as error:
        if words := explanation(error):
            return AgentStep(action=agent_action, observation=words)
        raise
    finally:
        observed_tool.reset(token)
