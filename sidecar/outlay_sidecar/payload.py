"""Writes the payload: a pure-Python copy of the guard, for programs that do not have Outlay.

boot/  holds only a sitecustomize, so it can go first on PYTHONPATH without hiding anything.
lib/   holds the guard and what it imports. The sitecustomize puts it last on sys.path.

Package metadata is left out, because it would make pip think that something is installed. So is
OpenTelemetry, which the guard uses only where the program has it.
"""

import hashlib
import importlib.util
import shutil
from collections.abc import Iterator
from pathlib import Path

from outlay.errors import ConfigError

_LIBRARIES = ("outlay", "wrapt", "wsproto", "h11")


def write_payload(target: Path) -> None:
    """Copy the guard into `target`, where any user can read it. It starts from `target/boot`."""
    for name, source in _files():
        _copy(source, target / name)
        # The bytecode stays valid, since a copy keeps its source's modification time.
        if name.endswith(".py") and (bytecode := _bytecode_of(source)).exists():
            _copy(bytecode, _bytecode_of(target / name))
    for part in ("boot", "lib"):
        for path in (target / part, *(target / part).rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)


def payload_version() -> str:
    """A short hash that changes whenever one of the payload's installed files does."""
    stamps = [(name, (stat := source.stat()).st_mtime, stat.st_size) for name, source in _files()]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def _files() -> Iterator[tuple[str, Path]]:
    """Each file's name in the payload, and where it is installed."""
    yield "boot/sitecustomize.py", _folder_of("outlay") / "startup/boot/sitecustomize.py"
    for library in _LIBRARIES:
        package = _folder_of(library)
        for source in sorted(package.rglob("*.py")):
            yield f"lib/{library}/{source.relative_to(package)}", source


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ConfigError(f"{package} is missing from Outlay's environment: install Outlay again")
    return Path(spec.origin).parent


def _bytecode_of(source: Path) -> Path:
    return Path(importlib.util.cache_from_source(str(source)))


def _copy(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, copy)
