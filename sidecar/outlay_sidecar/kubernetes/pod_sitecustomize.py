"""The first code to run in a guarded container's Python, where it is named `sitecustomize`.

It finishes the environment with what the webhook could not know or must not spell out, then
gives way to the guard's own `sitecustomize`. Child processes inherit the result. It runs in
whichever Python 3 the image has, so it keeps to old syntax and imports nothing new.
"""

# ruff: noqa: PTH100, PTH110, PTH118, PTH120, PTH123
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
VOLUME = os.path.dirname(HERE)
BOOT = os.path.join(VOLUME, "guard", "boot")


def read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def stands_for(entry: str) -> "list[str] | None":
    """The real entries behind one of the webhook's two on PYTHONPATH."""
    if entry == HERE:
        return [BOOT]
    if os.path.dirname(entry) == os.path.join(VOLUME, "inherited"):
        inherited = read(entry)
        return inherited.split(os.pathsep) if inherited else []
    return None


def restore_path() -> None:
    entries = []
    for entry in os.environ["PYTHONPATH"].split(os.pathsep):
        real = stands_for(entry)
        entries += [entry] if real is None else real
        if real is not None and entry in sys.path:
            place = sys.path.index(entry)
            sys.path[place : place + 1] = map(os.path.abspath, real)
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def merge_attributes() -> None:
    """The later wins: a container may name its service, but not claim another namespace."""
    names = ("OUTLAY_DEFAULT_ATTRIBUTES", "OTEL_RESOURCE_ATTRIBUTES", "OUTLAY_POD_ATTRIBUTES")
    os.environ["OTEL_RESOURCE_ATTRIBUTES"] = ",".join(filter(None, map(os.environ.get, names)))


def load_token() -> None:
    path = os.path.join(VOLUME, "token")
    if os.path.exists(path):
        os.environ["OUTLAY_TOKEN"] = read(path)


if __name__ == "sitecustomize":
    path = os.path.join(BOOT, "sitecustomize.py")
    try:
        restore_path()
        merge_attributes()
        load_token()
        boot = compile(read(path), path, "exec")
    except Exception as error:
        # Python would print the error and carry on unguarded.
        print("outlay: cannot guard this program:", repr(error), file=sys.stderr, flush=True)
        os._exit(os.EX_CONFIG)
    exec(boot, {"__name__": __name__, "__file__": path})
