"""Guards a program that need not have Outlay installed. Its folder goes first on PYTHONPATH.

Any Python may load this file, however old, so it uses no newer syntax, annotations included.
"""

import os
import sys

BOOT = os.path.dirname(os.path.abspath(__file__))
LIBRARIES = os.path.join(os.path.dirname(BOOT), "lib")


def refuse(reason):
    # type: (str) -> None
    # Python would print an exception raised here, and then run the program unguarded.
    sys.stderr.write("outlay: cannot guard this program: " + reason + "\n")
    sys.stderr.flush()
    os._exit(78)


def put_payload_last():
    # type: () -> None
    others = [path for path in sys.path if os.path.abspath(path) not in (BOOT, LIBRARIES)]
    sys.path[:] = others + [LIBRARIES]


def start_guard():
    # type: () -> None
    from outlay import startup

    os.environ["OUTLAY_BOOT"] = BOOT
    startup.activate()
    startup.watcher.watch(
        "opentelemetry.instrumentation.auto_instrumentation",
        "outlay.startup.relaunch:keep_boot_first",
    )


def run_next_sitecustomize():
    # type: () -> None
    """Run the one that this file hides, and leave it in `sys.modules`."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        put_payload_last()


if sys.version_info < (3, 11):
    refuse("it needs Python 3.11 or later, and " + sys.executable + " is " + sys.version.split()[0])
try:
    put_payload_last()
    start_guard()
except Exception as error:
    refuse(repr(error))
run_next_sitecustomize()
