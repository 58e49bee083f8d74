"""OpenAI's own tool runner, which would hide a refusal behind an error that names no cause."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from types import ModuleType
from typing import Any

from outlay.errors import OutlayError
from outlay.hooks.patching import part, patch


def install(module: ModuleType) -> None:
    patch(part(module, "ResponsesToolRunner"), "iterate", _iterate)
    patch(part(module, "AsyncResponsesToolRunner"), "iterate", _aiterate)


def _iterate(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    with _showing_refusals():
        yield from wrapped(*args, **kwargs)


async def _aiterate(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    with _showing_refusals():
        async with aclosing(wrapped(*args, **kwargs)) as turns:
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
