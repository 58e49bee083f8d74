"""What can be told from a command line before it is run."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from outlay.errors import ConfigError

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_WRAPPERS = {"env", "opentelemetry-instrument"}
_RUNNERS = {"uv", "poetry", "pdm", "pipenv", "hatch", "pixi"}
# An interpreter's flag, or several run together: those with no value, then one that takes one.
_FLAGS = re.compile(r"-(?P<plain>[^cmWX-]*)(?:(?P<valued>[cmWX])(?P<value>.*))?", re.DOTALL)
_IS_GUARDED = "import sys; sys.exit('outlay.startup' not in sys.modules)"


def service_name(command: Sequence[str]) -> str:
    """The script or module that a command runs, or else its program. Never an argument."""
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
    # After a flag or an assignment there is no telling which word is the program.
    is_plain = inner and not inner[0].startswith("-") and "=" not in inner[0]
    return service_name(inner) if is_plain else name


def check_guard_loads(command: Sequence[str]) -> None:
    """Refuse a Python command whose flags would keep the guard out."""
    program, *arguments = command
    if not _PYTHON.fullmatch(Path(program).name):
        return
    flags = sorted(_read_python_arguments(arguments)[0] & {"-I", "-E", "-S"})
    probe = [program, *flags, "-c", _IS_GUARDED]
    # These flags keep out PYTHONPATH's sitecustomize. An installed Outlay needs only the variable.
    environment = os.environ | {"OUTLAY_URL": "unix:///probe"}
    if flags and subprocess.call(probe, env=environment, stdin=subprocess.DEVNULL) != 0:
        mend = "" if "-S" in flags else ", or install Outlay in that Python's environment"
        raise ConfigError(f"python {' '.join(flags)} would run unguarded: leave the flag out{mend}")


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
