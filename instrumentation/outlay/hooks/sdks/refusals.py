"""Libraries that would retry a refusal, or report it as an error of their own."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from copy import copy
from types import ModuleType
from typing import Any

from outlay.errors import OutlayError
from outlay.hooks.http.sending import above_retries, carry_refusal
from outlay.hooks.patching import Patcher
from outlay.hooks.sdks.copies import wrap_every_copy
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode

# The latest refusals that AutoGen has turned into text, each with that text.
_in_transit: deque[tuple[str, OutlayError]] = deque(maxlen=64)


def install_litellm(patcher: Patcher, exception_mapping: ModuleType) -> None:
    """LiteLLM's requests are guarded in its HTTP library, but it would call a refusal a 500."""
    wrap_every_copy(patcher, exception_mapping, "exception_type", _keep_refusal)


def install_openai_runner(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.ResponsesToolRunner, "iterate", _iterate)
    patcher.wrap(module.AsyncResponsesToolRunner, "iterate", _aiterate)


def install_portkey(patcher: Patcher, base_client: ModuleType) -> None:
    """Portkey sends chats through a copy of OpenAI's SDK, and its saved prompts through this."""
    patcher.wrap(base_client.APIClient, "_request", in_mode(BLOCKING, above_retries))
    patcher.wrap(base_client.AsyncAPIClient, "_request", in_mode(ASYNC, above_retries))


def install_strands(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.Agent, "stream_async", _stream_agent)


def install_crewai(patcher: Patcher, module: ModuleType) -> None:
    """After any error, CrewAI would start the task again, and repeat what its tools did."""
    patcher.wrap(module.Agent, "_check_execution_error", _end_task_at_refusal, ("e",))


def install_autogen(patcher: Patcher, module: ModuleType) -> None:
    """An agent's error reaches its team as text, which the team raises in a `RuntimeError`."""
    patcher.wrap(module.SerializableException, "from_exception", _note_refusal, ("exc",))
    patcher.wrap(module.BaseGroupChat, "run_stream", _stream_agent)


def raise_refusal_behind(error: BaseException) -> None:
    """If this error is a library's own name for a refusal, raise the refusal."""
    for text, refusal in list(_in_transit):
        if text == str(error):
            raise copy(refusal) from None
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OutlayError):
        cause = cause.__context__
    # An error that does not quote the refusal only happened while it was being handled.
    if cause is not None and str(cause) in str(error):
        raise cause from cause.__cause__


@contextmanager
def unwrapping(wrapper: type[Exception]) -> Iterator[None]:
    try:
        yield
    except wrapper as error:
        raise_refusal_behind(error)
        raise


def carrying(mode: Mode, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with refusals that pass every handler on their way to `above_retries`."""

    async def call(mode: Mode, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return await mode.call(function, *args, **kwargs)
        except OutlayError as refusal:
            raise carry_refusal(refusal) from None

    return in_mode(mode, call)


def _keep_refusal(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    error = args[1] if len(args) > 1 else kwargs.get("original_exception")
    if isinstance(error, BaseException):
        raise_refusal_behind(error)
    return original(*args, **kwargs)


def _end_task_at_refusal(original: Any, agent: Any, /, e: Any, *args: Any, **kwargs: Any) -> Any:
    original(agent, e, *args, **kwargs)  # which reports the failure to CrewAI's listeners
    raise_refusal_behind(e)


def _note_refusal(original: Any, kind: Any, /, exc: Exception) -> Any:
    serialised = original(kind, exc)
    if isinstance(exc, OutlayError):
        # A copy has no traceback, which would keep the conversation in memory.
        _in_transit.append((str(serialised), copy(exc)))
    return serialised


async def _stream_agent(original: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    with unwrapping(Exception):
        async with aclosing(original(*args, **kwargs)) as events:
            async for event in events:
                yield event


def _iterate(original: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    with _showing_refusals():
        yield from original(*args, **kwargs)


async def _aiterate(original: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    with _showing_refusals():
        async with aclosing(original(*args, **kwargs)) as turns:
            async for turn in turns:
                yield turn


@contextmanager
def _showing_refusals() -> Iterator[None]:
    from openai.lib.responses_tool_runner import ToolRunnerError

    try:
        yield
    except ToolRunnerError as error:
        if isinstance(error.__context__, OutlayError):
            raise error.__context__ from None
        raise
