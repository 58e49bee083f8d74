"""Turns the guard on and off, by patching each library in the table as it is imported.

Every guarded process loads this package, so it imports next to nothing.
"""

from __future__ import annotations

import sys

from outlay.hooks import table
from outlay.hooks.imports import ImportWatcher, in_any_package, load
from outlay.hooks.patching import Misfit, Patcher
from outlay.scopes import process_run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

    from outlay.hooks.misfits import Fallback

_watcher = ImportWatcher()
_libraries: dict[table.Row, _Library] = {}


def is_active() -> bool:
    return _watcher in sys.meta_path


def activate() -> None:
    if is_active():
        return
    sys.meta_path.insert(0, _watcher)
    try:
        process_run.claim()  # now, so that every child of this process inherits it
        for row in table.ROWS:
            add(row)
    except BaseException:
        # Half a guard must not pass for a whole one when the program tries again.
        deactivate()
        raise


def add(row: table.Row) -> None:
    """Set this row's hooks, unless they are set already or the guard is off."""
    if row not in _libraries and is_active():
        _libraries[row] = library = _Library(row)
        library.watch()


def deactivate() -> None:
    if is_active():
        sys.meta_path.remove(_watcher)
    _watcher.clear()
    while _libraries:
        _libraries.popitem()[1].unpatch()


class _Library:
    """A row of the table, and what has become of it in this process."""

    def __init__(self, row: table.Row) -> None:
        self._row = row
        self._patcher = Patcher()
        self._is_checked = row.versions is None
        self._version: str | None = None
        self._fallback: Fallback | None = None  # in place of the hooks, if they do not fit
        self._loaded: dict[str, ModuleType] = {}  # of the modules that the row names

    def watch(self) -> None:
        row = self._row
        if not self._is_checked:
            _watcher.watch_package(row.package, self._check_release)
        for name in {**row.hooks, **row.optional_hooks, **dict.fromkeys(row.entry_modules)}:
            _watcher.watch(name, self._on_import)

    def unpatch(self) -> None:
        self._patcher.undo()

    def _check_release(self, name: str, module: ModuleType) -> None:
        if self._is_checked:
            return
        from outlay.hooks.misfits import check_release

        self._version, problem = check_release(self._row)
        if problem:
            self._give_up(problem)
        self._is_checked = True
        _watcher.unwatch_package(self._row.package, self._check_release)

    def _on_import(self, name: str, module: ModuleType) -> None:
        self._check_release(name, module)
        self._loaded[name] = module
        by_module = self._row.hooks | self._row.optional_hooks
        if self._fallback:
            self._fallback.guard_module(name, module)
        elif hooks := by_module.get(name) or by_module.get(in_any_package(name)):
            try:
                for hook in hooks.split():
                    load(f"outlay.hooks.{hook}")(self._patcher, module)
            except Exception as error:
                self._give_up(str(error) if isinstance(error, Misfit) else repr(error))

    def _give_up(self, problem: str) -> None:
        from outlay.hooks.misfits import Fallback

        self._patcher.undo()
        self._fallback = fallback = Fallback(self._patcher, self._row, self._version, problem)
        for name, module in self._loaded.copy().items():
            fallback.guard_module(name, module)
