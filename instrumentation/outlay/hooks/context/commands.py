"""Takes the guard and the scope along to the commands that a program starts."""

from __future__ import annotations

import os
import sys

from outlay.hooks.context.wrapping import AsBuiltin, as_async, may_be_in_scope, wrap
from outlay.scopes import process_run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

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


def install_for_subprocess(subprocess: Any) -> None:
    wrap(subprocess.Popen, "__init__", _start)


def install_for_system(_: object) -> None:
    wrap(os, "system", _system, AsBuiltin)


def install_for_uvloop(uvloop: Any) -> None:
    """asyncio's own loop goes through Popen."""
    wrap(uvloop.Loop, "subprocess_exec", _start, as_async)
    wrap(uvloop.Loop, "subprocess_shell", _start, as_async)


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
        return given  # by a launcher, such as `outlay run`
    if _is_set_anew(env, "OUTLAY_URL"):
        env.setdefault("OUTLAY_TOKEN", "")  # this sidecar's token is not for another
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | env
    if scope := _scope_variable():
        env["OUTLAY_SCOPE"] = scope
    if boot := env.get("OUTLAY_BOOT"):
        others = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if path != boot]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [boot, *others]))
    return env


def _is_set_anew(env: dict[str, str], name: str) -> bool:
    return name in env and env[name] != os.environ.get(name, "")


def _scope_variable() -> str | None:
    if not may_be_in_scope():
        return None
    import json

    from outlay.hooks.context import departures

    path = departures.path_for_child()
    return json.dumps(path) if path else None
