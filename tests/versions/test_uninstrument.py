import os
import subprocess
import sys

PROGRAM = """
import contextlib, importlib, os, sys
import outlay
from outlay.hooks import table

def functions():
    '''Everything callable in every module that is loaded, and in each of their classes.'''
    modules = [each for name, each in list(sys.modules.items()) if not name.startswith("outlay")]
    owners = [*modules, *(each for module in modules for each in list(vars(module).values())
                          if type(each) is not type(sys) and issubclass(type(each), type))]
    return {
        (id(owner), name): value
        for owner in owners
        for name, value in list(vars(owner).items())
        if callable(value) or type(value) in (classmethod, staticmethod)
    }

def changed():
    patch = sys.modules["outlay.hooks.patching"]._Patch
    return [
        name
        for (owner, name), value in functions().items()
        if type(value) is patch or before.get((owner, name), value) is not value
    ]

def in_a_generator():
    with outlay.run():
        yield

for row in (*table.ROWS, table.TASKS):
    for module in (*row.hooks, *row.optional_hooks):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(module)
before, finders = functions(), list(sys.meta_path)
os.environ["OUTLAY_URL"] = sys.argv[1]
for _ in range(2):
    outlay.OutlayInstrumentor().instrument()
    list(in_a_generator())
    print(*changed())
    outlay.OutlayInstrumentor().uninstrument()
    print(*changed())
assert sys.meta_path == finders
"""


def test_every_patch_is_gone_after_uninstrumenting(sidecar):
    command = [sys.executable, "-c", PROGRAM, sidecar().url]
    env = {name: value for name, value in os.environ.items() if not name.startswith("OUTLAY_")}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    patched, left, patched_again, left_again = map(str.split, done.stdout.splitlines())
    assert {"system", "excepthook", "create_task", "call_tool", "urlopen"} <= set(patched)
    assert sorted(patched_again) == sorted(patched)
    assert left == left_again == []
