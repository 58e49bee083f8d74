"""The first code to run in a guarded container's Python, where it is named `sitecustomize`.

It sets the variables that the webhook could not know, or must not write into the pod's spec, and
then runs the guard's own `sitecustomize`. Child processes inherit those variables. The image may
have any Python 3, so this file keeps to old syntax and to modules that are already loaded.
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


def expand(entry: str) -> "list[str] | None":
    """What to put in place of a PYTHONPATH entry that the webhook added. None for any other."""
    if entry == HERE:
        return [BOOT]
    if os.path.dirname(entry) == os.path.join(VOLUME, "inherited"):
        inherited = read(entry)
        return inherited.split(os.pathsep) if inherited else []
    return None


def restore_path() -> None:
    entries = []
    for entry in os.environ["PYTHONPATH"].split(os.pathsep):
        real = expand(entry)
        entries += [entry] if real is None else real
        if real is not None and entry in sys.path:
            place = sys.path.index(entry)
            sys.path[place : place + 1] = map(os.path.abspath, real)
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def merge_attributes() -> None:
    """Later values win, so a container can name its service but cannot claim another namespace."""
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
