"""The tool results that a run of pydantic-ai stores: with the count, and complete if it stops.

They are changed as they leave the `ToolManager`, so the program's own hooks on a tool see what the
tool returned or raised.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from outlay.hooks.frameworks.stopped import POLL_S, STOPPED, HeldError, is_outlays
from outlay.hooks.patching import Patcher
from outlay.modes import ASYNC
from outlay.tools.notices import with_count
from outlay.tools.operations import Operation


@dataclass
class _Call:
    """A tool call under way."""

    count: str = ""
    over_mcp: bool = False


@dataclass
class _Run:
    held: HeldError = field(default_factory=HeldError)
    running: int = 0  # of the model's tool calls


# The run between its tool calls, and the call inside one.
_place = ContextVar[_Run | _Call | None]("outlay_pydantic_ai_place", default=None)


def install(patcher: Patcher, manager: Any) -> None:
    # Later releases validate a call and execute it in two steps.
    name = "execute_tool_call" if hasattr(manager, "execute_tool_call") else "handle_call"
    patcher.wrap(manager, name, _execute)
    if hasattr(manager, "execute_output_tool_call"):
        patcher.wrap(manager, "execute_output_tool_call", _execute_output)


@contextmanager
def of_run(state: Any) -> Iterator[None]:
    run = _Run()
    try:
        with _at(run):
            yield
        run.held.release()  # The reply that it was held in also had the run's answer.
    except Exception as error:
        if is_outlays(error):
            _answer_open_calls(state.message_history)
        run.held.release()
        raise


def begin_step() -> None:
    """By now the history has the results of the step before."""
    if isinstance(run := _place.get(), _Run):
        run.held.release()


def show_count(operation: Operation) -> None:
    if isinstance(call := _place.get(), _Call):
        call.count, call.over_mcp = operation.count_for("framework"), operation.tool.over_mcp


@contextmanager
def _at(place: _Run | _Call) -> Iterator[None]:
    # A run may be finished in another context, where `reset` would fail.
    previous = _place.get()
    _place.set(place)
    try:
        yield
    finally:
        _place.set(previous)


async def _execute(original: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = args[0] if args else kwargs.get("validated") or kwargs["call"]
    tool = (manager.tools or {}).get(getattr(given, "call", given).tool_name)
    run, call = _place.get(), _Call()
    with _at(call):
        # No model reads what an output function returns, or a tool that another tool calls.
        if not isinstance(run, _Run) or (tool and tool.tool_def.kind == "output"):
            return await original(manager, *args, **kwargs)
        run.running += 1
        try:
            result = await original(manager, *args, **kwargs)
        except Exception as error:
            return run.held.answer(error)
        finally:
            run.running -= 1
    return _counted(result, call) if call.count else result


async def _execute_output(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An output function's error cannot be held, so it waits for the calls that it would cancel."""
    run = _place.get()
    try:
        with _at(_Call()):
            return await original(*args, **kwargs)
    except Exception as error:
        while is_outlays(error) and isinstance(run, _Run) and run.running:
            await ASYNC.sleep(POLL_S)
        raise


def _counted(result: Any, call: _Call) -> Any:
    from pydantic_ai.messages import ToolReturn

    if isinstance(result, ToolReturn):
        return replace(result, return_value=_counted(result.return_value, call))
    if call.over_mcp and type(result) is list and result:  # an item for each block
        return [*result[:-1], with_count(result[-1], call.count)]
    return with_count(result, call.count)


def _answer_open_calls(history: list[Any]) -> None:
    """Calls stay open if a stream was cut, or if an output function or a validator was stopped."""
    from pydantic_ai.messages import ModelRequest, ToolReturnPart

    answered: set[str | None] = set()
    for message in reversed(history):
        if message.kind == "request":
            answered.update(getattr(part, "tool_call_id", None) for part in message.parts)
            continue
        answers = [
            ToolReturnPart(part.tool_name, STOPPED, part.tool_call_id)
            for part in message.parts
            if part.part_kind == "tool-call" and part.tool_call_id not in answered
        ]
        if answers and message is history[-1]:
            history.append(ModelRequest(answers))
        elif answers:
            history[-1].parts = [*answers, *history[-1].parts]
        return
