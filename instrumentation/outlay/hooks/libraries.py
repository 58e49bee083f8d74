"""Sets one library's hooks as it is imported, or finds that they do not fit."""

from __future__ import annotations

from outlay.hooks.imports import ImportWatcher, load
from outlay.hooks.patching import Misfit, Patcher
from outlay.hooks.table import Row

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

    from outlay.hooks.misfits import Fallback


class Library:
    """A row of the table, and what has become of it in this process."""

    def __init__(self, row: Row, watcher: ImportWatcher) -> None:
        self._row, self._watcher = row, watcher
        self._patcher = Patcher()
        self._is_checked = row.versions is None
        self._version: str | None = None
        self._fallback: Fallback | None = None  # in place of the hooks, if they do not fit
        self._loaded: dict[str, ModuleType] = {}  # of the modules that the row names

    def watch(self) -> None:
        row = self._row
        if not self._is_checked:
            self._watcher.watch_package(row.package, self._check_release)
        for name in {**row.hooks, **row.optional_hooks, **dict.fromkeys(row.entry_modules)}:
            self._watcher.watch(name, lambda module, name=name: self._on_import(name, module))  # type: ignore[misc]

    def unpatch(self) -> None:
        self._patcher.undo()

    def _check_release(self, _: ModuleType) -> None:
        if self._is_checked:
            return
        from outlay.hooks import releases

        self._version, problem = releases.check(self._row)
        if problem:
            self._give_up(problem)
        self._is_checked = True
        self._watcher.unwatch_package(self._row.package, self._check_release)

    def _on_import(self, name: str, module: ModuleType) -> None:
        self._check_release(module)
        self._loaded[name] = module
        if self._fallback:
            self._fallback.guard_module(name, module)
        elif hook := self._row.hooks.get(name) or self._row.optional_hooks.get(name):
            try:
                load(f"outlay.hooks.{hook}")(self._patcher, module)
            except Exception as error:
                self._give_up(str(error) if isinstance(error, Misfit) else repr(error))

    def _give_up(self, problem: str) -> None:
        from outlay.hooks.misfits import Fallback

        self._patcher.undo()
        self._fallback = fallback = Fallback(self._patcher, self._row, self._version, problem)
        for name, module in self._loaded.copy().items():
            fallback.guard_module(name, module)
