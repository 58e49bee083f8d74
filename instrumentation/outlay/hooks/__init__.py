"""Turns the guard on and off, by patching each library in the table as it is imported.

Every guarded process loads this package, so it imports next to nothing.
"""

import sys

from outlay.hooks import table
from outlay.hooks.imports import ImportWatcher
from outlay.hooks.libraries import Library
from outlay.scopes import process_run

_watcher = ImportWatcher()
_libraries: dict[table.Row, Library] = {}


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
        _libraries[row] = library = Library(row, _watcher)
        library.watch()


def deactivate() -> None:
    if is_active():
        sys.meta_path.remove(_watcher)
    _watcher.clear()
    while _libraries:
        _libraries.popitem()[1].unpatch()
