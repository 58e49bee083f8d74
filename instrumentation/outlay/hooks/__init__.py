"""Turns the guard on. Every guarded process loads this package, so it imports next to nothing."""

import sys

from outlay.hooks import uncaught
from outlay.hooks.imports import ImportWatcher, load

_HOOK_TABLES = (
    "outlay.hooks.sdks:HOOKS",
    "outlay.hooks.frameworks:HOOKS",
    "outlay.hooks.context:HOOKS",
)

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
        watcher.watch("threading", "outlay.hooks.uncaught:install_for_threads")
        watcher.watch("os", "outlay.scopes.process_run:install")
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
    if patching := sys.modules.get("outlay.hooks.patching"):
        patching.unpatch_all()
