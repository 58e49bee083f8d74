"""Prepares to start someone else's program with the guard in it."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from outlay.errors import ConfigError
from outlay.protocol import Scope
from outlay.settings import variable
from outlay_sidecar.embedded.paths import private_folder
from outlay_sidecar.payload import payload_version, write_payload

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
# These start the command that follows them. The runners do so after the word `run`.
_WRAPPERS = {"env", "opentelemetry-instrument"}
_RUNNERS = {"uv", "poetry", "pdm", "pipenv", "hatch", "pixi"}
# One word of Python's flags, such as `-uXdev`: any that take no value, then one that does.
_FLAGS = re.compile(r"-(?P<plain>[^cmWX-]*)(?:(?P<valued>[cmWX])(?P<value>.*))?", re.DOTALL)
_IS_GUARDED = "import sys; sys.exit('outlay.startup' not in sys.modules)"

# With either of these, an agent could raise its own caps.
_OWNER_ONLY = ("OUTLAY_ADMIN_TOKEN", "OUTLAY_REDIS_URL")


def service_name(command: Sequence[str]) -> str:
    """The script or module that a command runs, or else its program.

    The name is never taken from an argument, which could be a secret.
    """
    program, *arguments = command
    name = Path(program).name
    if name in _RUNNERS and arguments[:1] == ["run"]:
        inner = arguments[1:]
    elif name in _WRAPPERS:
        inner = arguments
    elif _PYTHON.fullmatch(name):
        return _read_python_arguments(arguments)[1] or name
    else:
        return name.removesuffix(".py")
    # After a flag or an assignment, the next word may be a value and not the program.
    is_plain = inner and not inner[0].startswith("-") and "=" not in inner[0]
    return service_name(inner) if is_plain else name


def check_guard_loads(command: Sequence[str]) -> None:
    """Refuse a Python command whose flags would keep the guard out."""
    program, *arguments = command
    if not _PYTHON.fullmatch(Path(program).name):
        return
    flags = sorted(_read_python_arguments(arguments)[0] & {"-I", "-E", "-S"})
    probe = [program, *flags, "-c", _IS_GUARDED]
    # These flags skip the payload's sitecustomize. The guard may still load from outlay.pth, if
    # that Python has Outlay installed, so try it.
    environment = os.environ | {"OUTLAY_URL": "unix:///probe"}
    if flags and subprocess.call(probe, env=environment, stdin=subprocess.DEVNULL) != 0:
        advice = "" if "-S" in flags else ", or install Outlay in that Python's environment"
        raise ConfigError(
            f"python {' '.join(flags)} would run unguarded: leave the flag out{advice}"
        )


def _read_python_arguments(arguments: Sequence[str]) -> tuple[set[str], str | None]:
    """The interpreter's own flags, and the name of the script or module."""
    flags: set[str] = set()
    words = iter(arguments)
    for word in words:
        if word == "-":
            break
        if word.startswith("--"):
            continue
        match = _FLAGS.fullmatch(word)
        if match is None:
            return flags, Path(word).absolute().stem
        flags.update(f"-{letter}" for letter in match["plain"])
        if match["valued"]:
            value = match["value"] or next(words, None)
            if match["valued"] in "cm":
                return flags, value if match["valued"] == "m" else None
    return flags, None


def boot_folder() -> Path:
    """The folder to put on PYTHONPATH, in a payload that is kept in OUTLAY_HOME between runs.

    Older payloads are not deleted: a program that still uses one would start unguarded children.
    """
    payloads = private_folder("guard")
    if os.pathsep in str(payloads):
        raise ConfigError(f"PYTHONPATH cannot hold {payloads}: set an OUTLAY_HOME with no colon")
    payload = payloads / payload_version()
    if not payload.exists():
        temporary = Path(tempfile.mkdtemp(dir=payloads))
        write_payload(temporary)
        try:
            temporary.rename(payload)
        except OSError:  # another process wrote it first
            shutil.rmtree(temporary)
    return payload / "boot"


@contextmanager
def printed_folder() -> Iterator[str]:
    """Where the run's processes note the refusals that they print. Nested runs share one."""
    with ExitStack() as stack:
        folder = variable("OUTLAY_PRINTED")
        with suppress(OSError):  # with no folder, a refusal may be printed twice
            temporary = partial(tempfile.TemporaryDirectory, ignore_cleanup_errors=True)
            folder = folder or stack.enter_context(temporary(prefix="outlay-"))
        yield folder


def agent_environment(
    *, url: str, scopes: list[Scope], service: str, boot: Path, printed: str
) -> dict[str, str]:
    """The variables that put a program, and all that it starts, in the last of `scopes`."""
    environment = {name: value for name, value in os.environ.items() if name not in _OWNER_ONLY}
    own_path = environment.get("PYTHONPATH")
    others = [path for path in own_path.split(os.pathsep) if path != str(boot)] if own_path else []
    return environment | {
        "OUTLAY_URL": url,
        "OUTLAY_RUN_ID": scopes[-1]["id"],
        "OUTLAY_SCOPE": json.dumps(scopes),
        "OUTLAY_DEFAULT_SERVICE": service,
        "OUTLAY_PRINTED": printed,
        "PYTHONPATH": os.pathsep.join([str(boot), *others]),
    }
