"""Patches a function that other modules of its package may have imported by name already."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from outlay.hooks.patching import Patcher, require


def wrap_every_copy(
    patcher: Patcher, home: ModuleType, name: str, hook: Callable[..., Any], *expects: str
) -> None:
    original, package = require(home, name, expects), home.__name__.partition(".")[0]
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == package and vars(module).get(name) is original:
            patcher.wrap(module, name, hook)
