"""Libraries that would report a refusal as an error of their own, which names no cause."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from types import ModuleType
from typing import Any

from outlay.errors import OutlayError
from outlay.hooks.patching import Patcher


def install_litellm(patcher: Patcher, exception_mapping: ModuleType) -> None:
    """LiteLLM's requests are guarded in its HTTP library, but it would call a refusal a 500."""
    original = exception_mapping.exception_type
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "litellm" and vars(module).get("exception_type") is original:
            patcher.wrap(module, "exception_type", _keep_refusal)


def install_openai_runner(patcher: Patcher, module: ModuleType) -> None:
    patcher.wrap(module.ResponsesToolRunner, "iterate", _iterate)
    patcher.wrap(module.AsyncResponsesToolRunner, "iterate", _aiterate)


def _keep_refusal(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    error = cause = args[1] if len(args) > 1 else kwargs.get("original_exception")
    while cause is not None and not isinstance(cause, OutlayError):
        cause = getattr(cause, "__context__", None)
    # An error that does not quote the refusal only happened while it was being handled.
    if cause is not None and str(cause) in str(error):
        raise cause from cause.__cause__
    return original(*args, **kwargs)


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
