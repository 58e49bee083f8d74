"""The tool results that a run of openai-agents stores: with the count, and complete if it stops.

The program reads an item's `output` and the model its `raw_item`, so only the latter is changed.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

from outlay.hooks.frameworks.openai_agents.conversations import Conversation
from outlay.hooks.frameworks.stopped import HeldError, is_outlays
from outlay.hooks.patching import Patcher, require


def install(patcher: Patcher, agents: ModuleType) -> None:
    for name in ("NextStepFinalOutput", "NextStepInterruption", "NextStepRunAgain"):
        require(import_module("agents.run_internal.run_steps"), name)
    helpers = require(agents, "ItemHelpers")
    patcher.wrap(helpers, "tool_call_output_item", _output_item, expects=["tool_call", "output"])


class Results:
    """Those of one run."""

    def __init__(self, conversation_id: str | None) -> None:
        self.counts: dict[str | None, str] = {}  # by call id, for the present turn
        self.held = HeldError()
        self._conversation = Conversation(conversation_id) if conversation_id else None

    async def take_turn(
        self, turn: Callable[[], Awaitable[Any]], agent: Any, arguments: Mapping[str, Any]
    ) -> Any:
        # An error is dealt with here as well as in the run, because old releases end a stream as
        # soon as a turn raises, and lose an error that comes after a wait.
        async with self.stopping():
            self.held.release()  # By now the session has the results of the turn before.
            self.counts.clear()
            if self._conversation:
                self._conversation.begin_turn(agent, arguments)
            result = await turn()
            if self._conversation:
                self._conversation.remember(getattr(result, "new_step_items", ()))
            if self.held.error:
                self._make_last(result)
            return result

    def _make_last(self, turn: Any) -> None:
        """Have the run store this turn and begin another, which raises the error."""
        from agents.run_internal import run_steps

        if isinstance(turn.next_step, run_steps.NextStepFinalOutput):
            turn.next_step = run_steps.NextStepRunAgain()
        elif isinstance(turn.next_step, run_steps.NextStepInterruption):
            self.held.release()  # Stored, the calls that wait for approval would stay open.

    @asynccontextmanager
    async def stopping(self) -> AsyncIterator[None]:
        """Outlay's errors leave this block as themselves, and leave no call open at OpenAI."""
        try:
            try:
                yield
            except Exception as error:
                self.held.release()  # It came first, and may be why the run needed another turn.
                if (cause := _wrapped_in(error)) is None:
                    raise
                raise cause from None
        except Exception as error:
            if self._conversation and is_outlays(error):
                conversation, self._conversation = self._conversation, None
                await conversation.answer_open_calls()
            raise


current_results = ContextVar[Results | None]("outlay_agents_results", default=None)


@asynccontextmanager
async def of_run(conversation_id: str | None) -> AsyncIterator[None]:
    token = current_results.set(results := Results(conversation_id))
    try:
        async with results.stopping():
            yield
            results.held.release()
    finally:
        current_results.reset(token)


def _wrapped_in(error: Exception) -> BaseException | None:
    """An error from a tool's guardrail, hook or approval check is wrapped in a `UserError`."""
    from agents import UserError

    return error.__cause__ if type(error) is UserError and is_outlays(error.__cause__) else None


def _output_item(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    item, results = original(*args, **kwargs), current_results.get()
    count = results and results.counts.get(item["call_id"])
    # A program that the provider runs reads the results of the calls that it makes.
    if not count or (item.get("caller") or {}).get("type") == "program":
        return item
    if isinstance(output := item["output"], str):
        return item | {"output": f"{output}\n\n{count}"}
    return item | {"output": [*output, {"type": "input_text", "text": count}]}
