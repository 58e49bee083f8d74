"""Scopes for openai-agents: each run of an agent, its handoffs, and agents used as tools."""

import sys
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.agents import agent_scope, explanation, open_agent
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.scopes.current import Inside
from outlay.scopes.opening import OpenScopes
from outlay.scopes.path import ScopePath

_LOOP = "agents.run_internal.run_loop"


class _Handoffs:
    """The agents that one run passes through: siblings, under the one that it began with."""

    def __init__(self, first: ScopePath, name: str) -> None:
        self._first, self._first_name = first, name
        self._name = name
        self.opened = OpenScopes(runtime.scopes, first)

    def scope_of(self, name: str) -> ScopePath:
        if name != self._name:
            self.opened.close()
            self._name, self.opened = name, OpenScopes(runtime.scopes, self._first)
            if name != self._first_name:
                self.opened.add(agent_scope(self._first, name) | {"handoff": True})
        return self.opened.path


_handoffs: ContextVar[_Handoffs] = ContextVar("outlay_handoffs")


def install(patcher: Patcher, run: ModuleType) -> None:
    # Beneath `AgentRunner.run`, which scrubs a run's data from the frames below it on an error.
    patcher.wrap(
        require(run, "AgentRunner"), "_run_impl", _run_impl, expects=["starting_agent", "input"]
    )
    patcher.wrap(
        run, "start_streaming", _run_streamed, expects=["starting_agent", "streamed_result"]
    )
    loop = sys.modules[_LOOP]
    for module, name in (
        (run, "run_single_turn"),
        (run, "resolve_interrupted_turn"),
        (loop, "run_single_turn_streamed"),
        (loop, "resolve_interrupted_turn"),
    ):
        patcher.wrap(module, name, _take_step, expects=["bindings"])
    patcher.wrap(
        sys.modules["agents.tool"],
        "maybe_invoke_function_tool_failure_error_function",
        _explain_failure,
        expects=["context", "error"],
    )


async def _run_impl(original: Any, runner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return await _run(partial(original, runner), *args, **kwargs)


async def _run(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = (args[0] if args else kwargs["starting_agent"]).name
    state = args[1] if args else kwargs.get("run_state")
    conversation = (
        None if runtime.scopes.current().is_in_agent else await _conversation(kwargs, state)
    )
    opened = await open_agent(ASYNC, name, conversation)
    with opened, opened.inside(), runtime.tools.known.expecting():
        token = _handoffs.set(handoffs := _Handoffs(opened.path, name))
        try:
            return await original(*args, **kwargs)
        except BaseException as error:
            handoffs.opened.close(error)
            raise
        finally:
            handoffs.opened.close()
            _handoffs.reset(token)


async def _run_streamed(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return await _run(original, *args, **kwargs)
    except Exception:
        # A run that is refused before it starts must still end its stream, or its reader hangs.
        if not (result := kwargs["streamed_result"]).is_complete:
            result.is_complete = True
            result._event_queue.put_nowait(sys.modules[_LOOP].QueueCompleteSentinel())
        raise


async def _conversation(options: dict[str, Any], state: Any) -> object:
    if named := options.get("conversation_id") or getattr(state, "_conversation_id", None):
        return named
    if (memory := options.get("session")) is not None:
        # A session that OpenAI stores has no id until it is first used, which is about to happen.
        start = getattr(memory, "_get_session_id", None)
        return await start() if start else getattr(memory, "session_id", None)
    trace = sys.modules["agents.tracing"].get_current_trace()
    return options["run_config"].group_id or getattr(trace, "group_id", None)


async def _take_step(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One request to the model, and the tools that it calls."""
    agent = (kwargs.get("bindings") or args[1]).public_agent
    with Inside(_handoffs.get().scope_of(agent.name)):
        return await original(*args, **kwargs)


async def _explain_failure(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The default says only that an error occurred. A program's own handler keeps its say."""
    message = await original(*args, **kwargs)
    words = explanation(error := kwargs["error"])
    default = sys.modules["agents.tool"].default_tool_error_function
    return words if words and message == default(kwargs["context"], error) else message
