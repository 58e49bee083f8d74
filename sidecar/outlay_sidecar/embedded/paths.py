"""Private folders for the embedded store, the payload and sockets."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from outlay.errors import ConfigError

# A socket's path may have 103 bytes on macOS and 107 on Linux. It also goes unquoted into a URL.
_SHORT_AND_PLAIN = re.compile(r"[\w./-]{1,70}", re.ASCII)


def _home() -> Path:
    if chosen := os.environ.get("OUTLAY_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("outlay")


def private_folder(name: str) -> Path:
    """A folder in OUTLAY_HOME that no other user can enter."""
    folder = _home() / name
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_uid != os.geteuid():
            raise PermissionError("it belongs to another user")
        folder.chmod(0o700)
    except OSError as error:
        reason = error.strerror or error
        raise ConfigError(f"cannot use {folder} ({reason}): set OUTLAY_HOME elsewhere") from None
    return folder


@contextmanager
def socket_folder() -> Iterator[Path]:
    """A private, temporary folder whose path is short and plain enough for a socket."""
    parent = None if _SHORT_AND_PLAIN.fullmatch(tempfile.gettempdir()) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="outlay-", dir=parent) as folder:
        yield Path(folder)


@contextmanager
def short_path(folder: Path) -> Iterator[Path]:
    """A path to `folder` through which a socket in it can be reached."""
    if _SHORT_AND_PLAIN.fullmatch(str(folder)):
        yield folder
        return
    with socket_folder() as temporary:
        link = temporary / "s"
        link.symlink_to(folder)
        yield link
