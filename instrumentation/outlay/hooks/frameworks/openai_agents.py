"""Scopes for openai-agents: each run of an agent, its handoffs, and agents used as tools."""

import sys
from contextvars import ContextVar
from typing import Any

from outlay import scopes
from outlay.hooks.frameworks import agents
from outlay.hooks.patching import part, patch
from outlay.modes import ASYNC
from outlay.scopes import Scope
from outlay.scopes.opening import Visit
from outlay.scopes.placement import Placement
from outlay.tools import known

_LOOP = "agents.run_internal.run_loop"


class _Handoffs:
    """The agents that one run passes through: siblings, under the one that it began with."""

    def __init__(self, first: Scope, name: str) -> None:
        self._first, self._first_name = first, name
        self._name = name
        self.visit = Visit(first)

    def scope_of(self, name: str) -> Scope:
        if name != self._name:
            self.visit.end()
            self._name, self.visit = name, Visit(self._first)
            if name != self._first_name:
                self.visit.descend(agents.agent_spec(self._first, name) | {"handoff": True})
        return self.visit.scope


_handoffs: ContextVar[_Handoffs] = ContextVar("outlay_handoffs")


def install(run: Any) -> None:
    # Beneath `AgentRunner.run`, which scrubs a run's data from the frames below it on an error.
    patch(part(run, "AgentRunner"), "_run_impl", _run, expects=["starting_agent", "input"])
    patch(run, "start_streaming", _run_streamed, expects=["starting_agent", "streamed_result"])
    loop = sys.modules[_LOOP]
    for module, name in (
        (run, "run_single_turn"),
        (run, "resolve_interrupted_turn"),
        (loop, "run_single_turn_streamed"),
        (loop, "resolve_interrupted_turn"),
    ):
        patch(module, name, _take_step, expects=["bindings"])
    patch(
        sys.modules["agents.tool"],
        "maybe_invoke_function_tool_failure_error_function",
        _explain_failure,
        expects=["context", "error"],
    )


async def _run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    name = (args[0] if args else kwargs["starting_agent"]).name
    state = args[1] if args else kwargs.get("run_state")
    conversation = None if scopes.current().is_agents else await _conversation(kwargs, state)
    visit = await agents.begin(ASYNC, name, conversation)
    with visit, visit.inside(), known.expecting():
        token = _handoffs.set(handoffs := _Handoffs(visit.scope, name))
        try:
            return await wrapped(*args, **kwargs)
        except BaseException as error:
            handoffs.visit.end(error)
            raise
        finally:
            handoffs.visit.end()
            _handoffs.reset(token)


async def _run_streamed(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return await _run(wrapped, None, args, kwargs)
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


async def _take_step(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """One request to the model, and the tools that it calls."""
    agent = (kwargs.get("bindings") or args[1]).public_agent
    with Placement(_handoffs.get().scope_of(agent.name)):
        return await wrapped(*args, **kwargs)


async def _explain_failure(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The default says only that an error occurred. A program's own handler keeps its say."""
    message = await wrapped(*args, **kwargs)
    explanation = agents.explanation(error := kwargs["error"])
    default = sys.modules["agents.tool"].default_tool_error_function
    return explanation if explanation and message == default(kwargs["context"], error) else message
