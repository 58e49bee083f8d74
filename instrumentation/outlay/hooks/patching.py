"""Wraps functions of other libraries, after checking that they are still what a hook expects."""

import inspect
import threading
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import wrapt

from outlay.errors import ConfigError
from outlay.modes import Mode, run_blocking

# Called as wrapt calls it: (wrapped, instance, args, kwargs).
Wrapper = Callable[[Any, Any, Any, Any], Any]
Hook = Callable[[Mode, Any, Any, Any, Any], Coroutine[Any, Any, Any]]

# By package, the releases that its hooks are known to fit.
SUPPORTED = {
    "openai": "openai>=1.60,<4",
    "anthropic": "anthropic>=0.49,<3",
    "google": "google-genai>=1.75,<4",
    "botocore": "botocore>=1.35,<2",
    "aiobotocore": "aiobotocore>=3,<4",
    "httpx": "httpx>=0.23,<1",
    "httpx2": "httpx2>=2,<3",
    "requests": "requests>=2.29,<3",
    "urllib3": "urllib3>=1.26,<3",
    "aiohttp": "aiohttp>=3.12,<4",
    "websockets": "websockets>=13,<18",
    "mcp": "mcp>=2,<3",
    "agents": "openai-agents>=0.30,<1",
    "langchain": "langchain>=1,<2",
    "langchain_core": "langchain-core>=1,<2",
    "langgraph": "langgraph>=1,<2",
    "pydantic_ai": "pydantic-ai-slim>=2,<3",
}


@dataclass
class _Patch:
    owner: Any
    name: str
    inherited: bool
    installed: Any = None
    active: bool = True

    def __bool__(self) -> bool:
        """wrapt asks at every call, and goes straight to the original once this is false."""
        return self.active


_patches: dict[tuple[int, str, str], _Patch] = {}
_lock = threading.RLock()


def patch(owner: Any, name: str, wrapper: Wrapper, expects: Iterable[str] = ()) -> None:
    """Wrap `owner.name`, which must have the parameters in `expects`. A repeat does nothing."""
    author = getattr(wrapper, "func", wrapper)
    label = getattr(author, "__qualname__", type(author).__qualname__)
    key = (id(owner), name, f"{author.__module__}.{label}")
    with _lock:
        if key in _patches:
            return
        check_fit(owner, name, expects)
        applied = _Patch(owner, name, inherited=name not in vars(owner))
        original = inspect.getattr_static(owner, name)
        applied.installed = wrapt.FunctionWrapper(original, wrapper, applied)
        setattr(owner, name, applied.installed)
        _patches[key] = applied


def patch_in(mode: Mode, owner: Any, name: str, hook: Hook, expects: Iterable[str] = ()) -> None:
    """Like `patch`, with a hook that is written once for blocking and async functions."""

    @wraps(hook)
    def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        work = hook(mode, wrapped, instance, args, kwargs)
        return run_blocking(work) if mode.blocking else work

    patch(owner, name, wrapper, expects)


def unpatch_all() -> None:
    """Remove every patch. One that another library has wrapped since stays, switched off."""
    with _lock:
        while _patches:
            _, applied = _patches.popitem()
            applied.active = False
            if vars(applied.owner).get(applied.name) is not applied.installed:
                continue
            if applied.inherited:
                delattr(applied.owner, applied.name)
            else:
                setattr(applied.owner, applied.name, applied.installed.__wrapped__)


def check_fit(owner: Any, name: str, expects: Iterable[str] = ()) -> None:
    function = getattr(owner, name, None)
    if not callable(function):
        raise misfit(owner, f"{name} is gone")
    if expects and (missing := set(expects) - set(inspect.signature(function).parameters)):
        raise misfit(owner, f"{name} no longer takes {', '.join(sorted(missing))}")


def part(module: Any, name: str) -> Any:
    """A class or function that a hook needs from a module."""
    check_fit(module, name)
    return getattr(module, name)


def misfit(owner: Any, problem: str) -> ConfigError:
    is_module = inspect.ismodule(owner)
    where = owner.__name__ if is_module else f"{owner.__module__}.{owner.__qualname__}"
    package = where.partition(".")[0]
    mend = "Upgrade outlay"
    if package in SUPPORTED:
        mend += f", or run: pip install '{SUPPORTED[package]}'"
    return ConfigError(f"Outlay cannot guard this version of {package}: {where}.{problem}. {mend}")
