"""Opens scopes for the runs and handoffs of openai-agents."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import agent_scope, open_agent
from outlay.hooks.frameworks.openai_agents import results, tools
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.scopes.current import Inside
from outlay.scopes.opening import OpenScopes
from outlay.scopes.path import ScopePath
from outlay.signatures import signature

_LOOP = "agents.run_internal.run_loop"


def install(patcher: Patcher, agents: ModuleType) -> None:
    # This comes first because the program may have an `agents` package of its own, whose modules
    # must not be imported.
    require(agents, "Runner")
    run, loop = import_module("agents.run"), import_module(_LOOP)
    _install_scopes(patcher, run, loop)
    tools.install(patcher, agents, loop)
    results.install(patcher, agents)


def install_mcp(patcher: Patcher, module: ModuleType) -> None:
    hook = tools.from_mcp_tool
    patcher.wrap(require(module, "MCPUtil"), "to_function_tool", hook, expects=["tool"])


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
    expects = ["bindings" if has_bindings else "agent", "run_config"]
    for module, name in (
        (run, "run_single_turn"),
        (run, "resolve_interrupted_turn"),
        (loop, "run_single_turn_streamed"),
        (loop, "resolve_interrupted_turn"),
    ):
        patcher.wrap(module, name, _take_turn, expects)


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
            async with results.of_run(_conversation_id(options, state)):
                return await run()
        except BaseException as error:
            handoffs.opened.close(error)
            raise
        finally:
            handoffs.opened.close()
            _handoffs.reset(token)


def _conversation_id(options: dict[str, Any], state: Any) -> str | None:
    """The conversation that OpenAI stores for the run, if there is one."""
    return options.get("conversation_id") or getattr(state, "_conversation_id", None)


async def _conversation(options: dict[str, Any], state: Any) -> object:
    """The id of the run's thread. `state` is a `RunState` if the run is being resumed."""
    from agents import get_current_trace

    if named := _conversation_id(options, state):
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
    handoffs, of_run = _handoffs.get(), results.current_results.get()
    if not (handoffs and of_run):  # The run began before the guard was on.
        return await original(*args, **kwargs)
    given = signature(original).bind(*args, **kwargs).arguments if args else kwargs
    agent = given["bindings"].public_agent if "bindings" in given else given["agent"]
    with Inside(handoffs.switch_to(agent.name)):
        return await of_run.take_turn(partial(original, *args, **kwargs), agent, given)
