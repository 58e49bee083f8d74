"""Calls a function once a module is imported.

wrapt can do this too, but importing it would triple the start-up time of a small program. It
also forgets a hook that failed, so that a second import would succeed unguarded.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def load(reference: str) -> Any:
    """The object that `package.module:name` refers to."""
    module, _, name = reference.partition(":")
    return getattr(__import__(module, fromlist=[name]), name)


class ImportWatcher:
    """A finder for `sys.meta_path`. If a hook raises, the import fails."""

    def __init__(self) -> None:
        self.hooks: dict[str, list[str]] = {}
        self._finding: set[str] = set()

    def watch(self, module: str, hook: str) -> None:
        self.hooks.setdefault(module, []).append(hook)
        if loaded := sys.modules.get(module):
            load(hook)(loaded)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Finders run under the global import lock, so a name in `_finding` is this thread's own.
        if name not in self.hooks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            spec.loader = _HookedLoader(spec.loader, self.hooks[name])  # type: ignore[assignment]
        return spec


class _HookedLoader:
    def __init__(self, loader: Any, hooks: list[str]) -> None:
        self._loader = loader
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for hook in self._hooks:
            load(hook)(module)
