"""Wraps functions that programs with no SDK also load, where wrapt would slow the start."""

from __future__ import annotations

import sys

from outlay.hooks import is_active

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_wrapped: set[tuple[Any, str, Any]] = set()


def wrap(
    owner: Any, name: str, wrapper: Callable[..., Any], shape: Callable[[Any], Any] | None = None
) -> None:
    """While the guard is on, call `wrapper(original, ...)` in its place. A repeat does nothing.

    `shape` gives the replacement the original's form, where callers look at that.
    """
    from functools import update_wrapper

    if (owner, name, wrapper) in _wrapped:
        return
    if not hasattr(owner, name):
        from outlay.hooks.patching import misfit

        raise misfit(owner, f"{name} is gone")
    original = getattr(owner, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if is_active() else original(*args, **kwargs)

    replacement = update_wrapper(shape(call) if shape else call, original)
    if isinstance(owner, type(sys)):
        replacement.__module__ = owner.__name__  # where pickle looks for it
    setattr(owner, name, replacement)
    _wrapped.add((owner, name, wrapper))


def as_async(call: Callable[..., Any]) -> Callable[..., Any]:
    """A shape. `inspect` and `unittest.mock` know an async function only by its own code."""

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return awaiting


class AsBuiltin:
    """A shape. Like a built-in function, it is pickled by name and never becomes a method."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def may_be_in_scope() -> bool:
    """False until the program has loaded anything that can open a scope or start a trace."""
    return "outlay.scopes" in sys.modules or "opentelemetry.context" in sys.modules
