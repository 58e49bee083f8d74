"""Turns the guard on. Every guarded process loads this package, so it imports next to nothing."""

import sys

from outlay.startup import uncaught
from outlay.startup.imports import ImportWatcher, load

_HOOK_TABLES = ("outlay.sdks:HOOKS", "outlay.frameworks:HOOKS", "outlay.propagation:HOOKS")

watcher = ImportWatcher()


def is_active() -> bool:
    return watcher in sys.meta_path


def activate() -> None:
    """Patch each supported library that is loaded, and the others as they are imported."""
    if is_active():
        return
    sys.meta_path.insert(0, watcher)
    try:
        uncaught.install()
        watcher.watch("threading", "outlay.startup.uncaught:install_for_threads")
        for table in _HOOK_TABLES:
            for module, hook in load(table).items():
                watcher.watch(module, hook)
    except BaseException:
        # Half a guard must not pass for a whole one when the caller tries again.
        deactivate()
        raise


def deactivate() -> None:
    if not is_active():
        return
    sys.meta_path.remove(watcher)
    watcher.hooks.clear()
    uncaught.uninstall()
    if patching := sys.modules.get("outlay.patching"):
        patching.unpatch_all()
