"""instructor offers a response model to the model as a tool, and may retry after any error."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, get_args

from outlay.hooks.http.sending import above_retries
from outlay.hooks.patching import Patcher
from outlay.hooks.sdks.copies import wrap_every_copy
from outlay.hooks.sdks.refusals import carrying, unwrapping
from outlay.modes import ASYNC, BLOCKING, Mode, in_mode
from outlay.runtime import runtime

_LOOPS = {
    "retry_sync": BLOCKING,
    "retry_sync_v2": BLOCKING,
    "retry_async": ASYNC,
    "retry_async_v2": ASYNC,
}


def install(patcher: Patcher, module: ModuleType) -> None:
    for name, mode in _LOOPS.items():
        # The loops have moved twice, and their earlier modules now only import them.
        if getattr(vars(module).get(name), "__module__", None) == module.__name__:
            wrap_every_copy(patcher, module, name, in_mode(mode, _loop), "func", "response_model")


async def _loop(
    mode: Mode, original: Any, /, func: Any, response_model: Any, *args: Any, **kwargs: Any
) -> Any:
    for name in _tool_names(response_model):
        runtime.control_tools.remember(name)
    with unwrapping(Exception):  # for a model call that a validator makes
        ask = carrying(mode, func)
        return await above_retries(mode, original, ask, response_model, *args, **kwargs)


def _tool_names(model: Any) -> Iterator[str]:
    """Several models at once come as a type such as `Iterable[A | B]`, or in an object."""
    if isinstance(model, type) and hasattr(model, "model_config"):
        yield model.model_config.get("title") or model.__name__
    else:
        for member in get_args(model) or getattr(model, "models", ()):
            yield from _tool_names(member)
