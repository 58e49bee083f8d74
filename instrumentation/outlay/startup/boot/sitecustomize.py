"""Guards a program that need not have Outlay installed. Its folder goes first on PYTHONPATH.

Any Python may load this file, however old, so it uses no newer syntax, annotations included.
"""

import os
import sys

BOOT = os.path.dirname(os.path.abspath(__file__))
LIBRARIES = os.path.join(os.path.dirname(BOOT), "lib")
CAN_BE_GUARDED = sys.version_info >= (3, 11)
# Where the guard catches model and tool calls.
GUARDED_PACKAGES = (
    "agents",
    "aiobotocore",
    "aiohttp",
    "anthropic",
    "botocore",
    "google.genai",
    "httpx",
    "httpx2",
    "langchain",
    "langchain_classic",
    "langchain_core",
    "langgraph",
    "litellm",
    "mcp",
    "openai",
    "pydantic_ai",
    "requests",
    "smolagents",
    "urllib3",
    "websockets",
)


def refuse(reason):
    # type: (str) -> None
    # An exception would be printed or caught, and the program would go on unguarded.
    try:
        sys.stderr.write("outlay: cannot guard this program: " + reason + "\n")
        sys.stderr.flush()
        sys.stdout.flush()
    finally:
        os._exit(78)


class Tripwire:
    """An import finder that lets an old Python run until it loads something that needs the guard.

    It goes by submodules, since a program may look for a package that is not installed.
    """

    def __init__(self):
        # type: () -> None
        # Python 2 empties a module that nothing refers to.
        self.module = sys.modules[__name__]

    def find_spec(self, name, path=None, target=None):
        # type: (str, object, object) -> None
        for package in GUARDED_PACKAGES:
            if name.startswith(package + "."):
                reason = "it imports {}, and {} is Python {}. The guard needs Python 3.11 or later."
                refuse(reason.format(package, sys.executable, sys.version.split()[0]))

    find_module = find_spec


def set_tripwire():
    # type: () -> None
    tripwire = Tripwire()
    sys.meta_path.insert(0, tripwire)
    for name in list(sys.modules):
        tripwire.find_spec(name)


def put_payload_last():
    # type: () -> None
    others = [path for path in sys.path if os.path.abspath(path) not in (BOOT, LIBRARIES)]
    sys.path[:] = others + [LIBRARIES] if CAN_BE_GUARDED else others


def start_guard():
    # type: () -> None
    from outlay import hooks

    os.environ["OUTLAY_BOOT"] = BOOT
    hooks.activate()


def run_next_sitecustomize():
    # type: () -> None
    """Run the one that this file hides, and leave it in `sys.modules`."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", None) != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        put_payload_last()


try:
    put_payload_last()
    if CAN_BE_GUARDED:
        start_guard()
    else:
        set_tripwire()
except Exception as error:
    refuse(repr(error))
run_next_sitecustomize()
