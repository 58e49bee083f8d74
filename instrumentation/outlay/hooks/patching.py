"""The only code that changes another library, and that undoes those changes.

It does not use wrapt, whose import would triple the start-up time of a small program.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_MethodType = type((lambda: None).__get__(sys))  # `types` is not loaded at start-up
_INHERITED = object()


class Misfit(Exception):
    """A library is not what its hook expects."""


class Patcher:
    """The patches on one library, which are removed together."""

    def __init__(self) -> None:
        self._patches: list[tuple[Any, str, _Patch]] = []
        self._undoers: list[Callable[[], None]] = []

    def wrap(
        self, owner: Any, name: str, hook: Callable[..., Any], expects: Iterable[str] = ()
    ) -> None:
        """From now on, `owner.name(...)` calls `hook(original, ...)`. A repeat does nothing.

        For a method, the instance is the first argument after `original`, and must be passed on.
        The function must have the parameters in `expects`.
        """
        original = require(owner, name, expects)
        stored = next((vars(each)[name] for each in _owners(owner) if name in vars(each)), None)
        decorator: Any = None
        if isinstance(stored, classmethod | staticmethod):
            decorator, original = type(stored), stored.__func__
        is_ours = any(original is patch for _, _, patch in self._patches)
        # Hooks are compared by name, since a closure is a new object each time.
        if is_ours and _name_of(original._hook) == _name_of(hook):
            return
        patch = _Patch(original, hook, vars(owner).get(name, _INHERITED))
        if isinstance(owner, type(sys)):
            patch.__module__, patch.__qualname__ = owner.__name__, name  # where pickle looks for it
        setattr(owner, name, decorator(patch) if decorator else patch)
        self._patches.append((owner, name, patch))

    def on_undo(self, undo: Callable[[], None]) -> None:
        """For a change that is made through the library's own interface."""
        self._undoers.append(undo)

    def undo(self) -> None:
        """A patch that another library has since wrapped cannot be removed. It is switched off."""
        while self._undoers:
            self._undoers.pop()()
        while self._patches:
            owner, name, patch = self._patches.pop()
            patch._hook = None
            stored = vars(owner).get(name)
            while type(found := getattr(stored, "__func__", stored)) is _Patch and not found._hook:
                stored = found._replaced
                if stored is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, stored)


def require(owner: Any, name: str, expects: Iterable[str] = ()) -> Any:
    """An attribute that a hook needs. If it is a function, it must have these parameters."""
    if not hasattr(owner, name):
        raise Misfit(f"{_name_of(owner)}.{name} is gone")
    found = getattr(owner, name)
    if expects:
        from outlay.signatures import signature

        if missing := ", ".join(sorted(set(expects) - signature(found).parameters.keys())):
            raise Misfit(f"{_name_of(owner)}.{name} no longer takes {missing}")
    return found


class _Patch:
    """Stands in for a function, and passes for it with `inspect`, `pickle` and `unittest.mock`."""

    __slots__ = ("__dict__", "__weakref__", "_hook", "_replaced")
    __qualname__: str

    def __init__(self, original: Any, hook: Callable[..., Any] | None, replaced: object) -> None:
        vars(self).update(getattr(original, "__dict__", {}))
        self.__wrapped__, self._hook, self._replaced = original, hook, replaced
        self.__doc__, self.__module__ = original.__doc__, getattr(original, "__module__", "")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if hook := self._hook:
            return hook(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: object, owner: object = None) -> Any:
        # A built-in function, such as `os.system`, does not become a method of a class.
        is_method = instance is not None and hasattr(self.__wrapped__, "__get__")
        return _MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.__wrapped__.__class__

    def __reduce__(self) -> str:
        return self.__qualname__


def _owners(owner: Any) -> tuple[Any, ...]:
    return getattr(owner, "__mro__", (owner,))


def _name_of(thing: Any) -> str:
    if isinstance(thing, type(sys)):
        return thing.__name__
    return f"{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', id(thing))}"
