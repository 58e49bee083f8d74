"""Keeps a LangGraph thread usable after one of Outlay's errors stops it among its tool calls.

The checkpoint is left as LangGraph wrote it, so the program can still resume it. The results of
the finished calls are stored beside it. A resumed step gets those in place of running them again.
A new turn abandons the step, so it begins by answering each of the step's calls.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from outlay.hooks.frameworks.langchain.messages import answer, answers_in, open_calls
from outlay.hooks.frameworks.langchain.runs import current_calls, current_run
from outlay.hooks.frameworks.langchain.steps import StepCalls
from outlay.hooks.frameworks.stopped import STOPPED, is_outlays
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode

# The name of the pending write that holds the results. LangGraph ignores it, since no task made it.
_RESULTS = "outlay_tool_results"


def install(patcher: Patcher) -> None:
    loops = import_module("langgraph.pregel._loop")
    require(require(loops, "PregelLoop"), "put_writes", ["task_id", "writes"])
    patcher.wrap(loops.PregelLoop, "_first", _load)
    patcher.wrap(loops, "map_input", _map_input)
    patcher.wrap(require(loops, "SyncPregelLoop"), "__exit__", in_mode(BLOCKING, _store))
    patcher.wrap(require(loops, "AsyncPregelLoop"), "__aexit__", in_mode(ASYNC, _store))
    runner = import_module("langgraph.pregel._runner")
    patcher.wrap(runner, "_should_stop_others", _should_stop_others, ["done"])


# When a graph is stopped


def _should_stop_others(original: Any, /, done: Any, **kwargs: Any) -> Any:
    """The step's other tasks may finish and be stored, as they may when one is interrupted."""
    run = current_run.get()  # A worker thread that reports the end of its task has none.
    if run is None or run.calls:
        done = {task for task in done if task.cancelled() or not is_outlays(task.exception())}
    return original(done, **kwargs)


async def _store(mode: Mode, original: Any, loop: Any, kind: Any, error: Any, trace: Any) -> Any:
    try:
        calls = current_calls()
        if is_outlays(error) and calls and calls.loop is loop and calls.conversations():
            await calls.wait(mode)
            results = {id: _storable(loop, result) for id, result in calls.results().items()}
            loop.put_writes(str(uuid.uuid4()), [(_RESULTS, results)])
    except BaseException:
        await mode.call(original, loop, kind, error, trace)
        raise
    return await mode.call(original, loop, kind, error, trace)


def _storable(loop: Any, result: Any) -> Any:
    """A node may turn a tool's result into text itself, so not every result suits a checkpoint."""
    try:
        loop.checkpointer.serde.dumps_typed(result)
    except Exception:
        return str(result)
    return result


# When it is run again


def _load(original: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    if loop.checkpointer and (run := current_run.get()):
        results = {id: result for stored in _stored(loop) for id, result in stored.items()}
        run.calls = StepCalls(loop, results)
    return original(loop, *args, **kwargs)


def _stored(loop: Any) -> list[dict[str, Any]]:
    """The results from each time that this step was stopped."""
    return [value for _, channel, value in loop.checkpoint_pending_writes if channel == _RESULTS]


def _map_input(original: Any, /, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
    """LangGraph calls this for a new turn, and not for a run that it resumes."""
    writes, calls = list(original(*args, **kwargs)), current_calls()
    if writes and calls and _stored(calls.loop):
        for key, messages in calls.conversations().items():
            # A second write to a channel may be an error, and the program's own must stand.
            if key not in dict(writes) and (answers := _answers(calls, key, messages)):
                yield from _appending(calls.loop.channels[key], key, messages, answers)
    yield from writes


def _answers(calls: StepCalls, key: str, messages: list[Any]) -> list[Any]:
    """An answer to each open call, unless the program's input answers or removes it."""
    given = _messages_given(calls.loop.input, key)
    if any(each.type == "remove" and each.id == messages[-1].id for each in given):
        return []
    answered = {each.tool_call_id for each in answers_in(given)}
    results, pending = calls.results(), calls.loop.checkpoint_pending_writes
    written = [value for _, channel, value in pending if channel == key]
    found = {each.tool_call_id: each for each in answers_in([results, written])}
    return [
        found.get(call["id"]) or _answer_from(results, call)
        for call in open_calls(messages)
        if call["id"] not in answered
    ]


def _answer_from(results: dict[str, Any], call: dict[str, Any]) -> Any:
    if call["id"] not in results:
        return answer(STOPPED, call["name"], call["id"])
    result = results[call["id"]]
    with suppress(TypeError, ValueError):
        result = result if isinstance(result, str) else json.dumps(result)
    return answer(str(result), call["name"], call["id"], "success")


def _messages_given(input: Any, key: str) -> list[Any]:
    from langchain_core.messages import convert_to_messages

    given: Any = input.get(key) if isinstance(input, dict) else getattr(input, key, input)
    try:
        return list(convert_to_messages(given if isinstance(given, list) else [given]))
    except (ValueError, TypeError, NotImplementedError):  # The input has no messages.
        return []


def _appending(
    channel: Any, key: str, messages: list[Any], answers: list[Any]
) -> Iterator[tuple[str, Any]]:
    """The write that appends the answers. Only a trial shows whether a channel adds or replaces."""
    for value in (answers, messages + answers):
        with suppress(Exception):
            trial = channel.from_checkpoint(list(messages))
            trial.update([list(value)])
            if len(trial.get()) == len(messages) + len(answers):
                break
    else:
        return
    yield key, value
