"""A pure-Python copy of the guard, for programs that have never had Outlay installed.

boot/  only a sitecustomize, so that it can go first on PYTHONPATH and hide nothing
lib/   the guard and what it imports, which the sitecustomize puts last on sys.path

It holds no package metadata, which would make pip think that something is installed, and no
OpenTelemetry, which the guard uses only where the program has it.
"""

import hashlib
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from outlay.errors import ConfigError
from outlay_sidecar.embedded.paths import private_folder

_LIBRARIES = ("outlay", "wrapt", "wsproto", "h11")


def write_payload(target: Path) -> None:
    """Copy the guard into `target`, where any user can read it. `target/boot` starts it."""
    for name, source in _files():
        _copy(source, target / name)
        # The bytecode stays valid, since copies keep their times.
        if name.endswith(".py") and (bytecode := Path(_bytecode_of(source))).exists():
            _copy(bytecode, Path(_bytecode_of(target / name)))
    for part in ("boot", "lib"):
        for path in (target / part, *(target / part).rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)


def boot_folder() -> Path:
    """The boot folder of a payload that is kept in OUTLAY_HOME and matches this installation.

    Older ones stay: a program that still runs on one would start its children unguarded.
    """
    stamps = [(name, (stat := source.stat()).st_mtime, stat.st_size) for name, source in _files()]
    payloads = private_folder("guard")
    if os.pathsep in str(payloads):
        raise ConfigError(f"PYTHONPATH cannot hold {payloads}: set an OUTLAY_HOME with no colon")
    payload = payloads / hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
    if not payload.exists():
        draft = Path(tempfile.mkdtemp(dir=payloads))
        write_payload(draft)
        try:
            draft.rename(payload)
        except OSError:  # another process was quicker
            shutil.rmtree(draft)
    return payload / "boot"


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


def _bytecode_of(source: Path) -> str:
    return importlib.util.cache_from_source(str(source))


def _copy(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, copy)
