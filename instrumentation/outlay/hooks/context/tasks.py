"""Takes a scope that was opened in a generator along to the tasks that the generator starts."""

import sys
from types import ModuleType
from typing import Any

from outlay import hooks
from outlay.hooks.patching import Patcher
from outlay.hooks.table import TASKS
from outlay.scopes import current
from outlay.scopes.path import ScopePath


def inside_callers_block(path: ScopePath) -> current.Inside:
    """Makes the path current for a `with` block of the calling function, which may yield."""
    block = current.inside_block(path, sys._getframe(1))
    if isinstance(block, current.InsideGenerator):
        hooks.add(TASKS)
    return block


def install_asyncio(patcher: Patcher, asyncio: ModuleType) -> None:
    patcher.wrap(asyncio.BaseEventLoop, "create_task", _create_task)
    patcher.wrap(asyncio, "to_thread", _to_thread)


def install_uvloop(patcher: Patcher, uvloop: ModuleType) -> None:
    patcher.wrap(uvloop.Loop, "create_task", _create_task)


def _create_task(create: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not current.in_generators:
        return create(*args, **kwargs)
    with current.InsideNewTask():
        return create(*args, **kwargs)


async def _to_thread(to_thread: Any, /, *args: Any, **kwargs: Any) -> Any:
    with current.InsideNewTask():
        return await to_thread(*args, **kwargs)
