"""Calls a function once a module is imported.

wrapt can do this too, but it is slow to import, and it forgets a callback that failed, so that a
second import would succeed unguarded.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Callback = Callable[[str, ModuleType], None]


def load(reference: str) -> Any:
    """The object that `package.module:name` refers to."""
    module, _, name = reference.partition(":")
    return getattr(__import__(module, fromlist=[name]), name)


def in_any_package(name: str) -> str:
    return "*." + name.rpartition(".")[2]


class ImportWatcher:
    """A finder for `sys.meta_path`. If a callback raises, the import fails."""

    def __init__(self) -> None:
        self._by_module: dict[str, list[Callback]] = {}
        self._by_package: dict[str, list[Callback]] = {}
        self._finding: set[str] = set()

    def watch(self, name: str, callback: Callback) -> None:
        """Call back when the module has been loaded, which may be now.

        `*.name` stands for each module of that name that is not watched by its own full name.
        """
        self._by_module.setdefault(name, []).append(callback)
        names = [name]
        if name.startswith("*."):
            names = [each for each in list(sys.modules) if self._watched_as(each) == name]
        for each in names:
            if loaded := sys.modules.get(each):
                callback(each, loaded)

    def watch_package(self, package: str, callback: Callback) -> None:
        """Call back for each module of the package, since a namespace package has no code."""
        self._by_package.setdefault(package, []).append(callback)
        if loaded := sys.modules.get(package):
            callback(package, loaded)

    def unwatch_package(self, package: str, callback: Callback) -> None:
        self._by_package[package] = [each for each in self._by_package[package] if each != callback]

    def clear(self) -> None:
        self._by_module.clear()
        self._by_package.clear()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = name.rpartition(".")[0]
        watched = self._watched_as(name)
        callbacks = self._by_package.get(package, []) + self._by_module.get(watched, [])
        # Finders run under the global import lock, so a name in `_finding` is this thread's own.
        if not callbacks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            spec.loader = _CallingLoader(spec.loader, name, callbacks)  # type: ignore[assignment]
        return spec

    def _watched_as(self, name: str) -> str:
        return name if name in self._by_module else in_any_package(name)


class _CallingLoader:
    def __init__(self, loader: Any, name: str, callbacks: list[Callback]) -> None:
        self._loader, self._name, self._callbacks = loader, name, callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks:
            callback(self._name, module)
