"""Takes the guard and the scope along to the commands that a program starts."""

from __future__ import annotations

import os
import sys

from outlay.hooks.context import scopes_for_child
from outlay.scopes import process_run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping
    from typing import Any

    from outlay.hooks.patching import Patcher

# What a child needs to be guarded as its parent is. The admin token is never among them.
_INHERITED = (
    "OUTLAY_URL",
    "OUTLAY_TOKEN",
    "OUTLAY_RUN_ID",
    "OUTLAY_SCOPE",
    "OUTLAY_TIMEOUT",
    "OUTLAY_FAIL_OPEN",
    "OUTLAY_BOOT",
    process_run.VARIABLE,
    "OTEL_SERVICE_NAME",
    "OTEL_RESOURCE_ATTRIBUTES",
)
_ENV_POSITION = 10  # among Popen's arguments


def install_subprocess(patcher: Patcher, subprocess: Any) -> None:
    patcher.wrap(subprocess.Popen, "__init__", _start)


def install_system(patcher: Patcher, os: Any) -> None:
    patcher.wrap(os, "system", _system)


def install_uvloop(patcher: Patcher, uvloop: Any) -> None:
    """asyncio's own loop needs no hook, since it goes through Popen."""
    patcher.wrap(uvloop.Loop, "subprocess_exec", _start)
    patcher.wrap(uvloop.Loop, "subprocess_shell", _start)


def install_launcher(patcher: Patcher, launcher: Any) -> None:
    """`opentelemetry-instrument` would hide the guard's `sitecustomize` behind its own."""
    patcher.wrap(launcher, "execl", _relaunch)


def _start(start: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) > _ENV_POSITION and type(owner).__module__ != "uvloop":
        env = _environment(args[_ENV_POSITION])
        args = (*args[:_ENV_POSITION], env, *args[_ENV_POSITION + 1 :])
    else:
        kwargs["env"] = _environment(kwargs.get("env"))
    return start(owner, *args, **kwargs)


def _system(system: Any, /, command: Any) -> Any:
    if sys.platform != "win32" and (scope := _scope_variable()):
        import shlex

        command = f"export OUTLAY_SCOPE={shlex.quote(scope)}; {os.fsdecode(command)}"
    return system(command)


def _environment(given: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    if not os.environ.get("OUTLAY_URL"):
        return given
    if given is None:
        return {**os.environ, "OUTLAY_SCOPE": scope} if (scope := _scope_variable()) else None
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    if _is_set_anew(env, "OUTLAY_SCOPE"):
        return given  # a launcher, such as `outlay run`, has chosen the child's scopes
    if _is_set_anew(env, "OUTLAY_URL"):
        env.setdefault("OUTLAY_TOKEN", "")  # this sidecar's token is not for another
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | env
    if scope := _scope_variable():
        env["OUTLAY_SCOPE"] = scope
    _put_boot_first(env)
    return env


def _is_set_anew(env: dict[str, str], name: str) -> bool:
    return name in env and env[name] != os.environ.get(name, "")


def _relaunch(execl: Any, /, *args: Any) -> Any:
    _put_boot_first(os.environ)
    return execl(*args)


def _put_boot_first(env: MutableMapping[str, str]) -> None:
    if boot := env.get("OUTLAY_BOOT"):
        others = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if path != boot]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [boot, *others]))


def _scope_variable() -> str | None:
    if not (scopes := scopes_for_child()):
        return None
    import json

    return json.dumps(scopes)
