"""A Python that is too old for the guard may run anything that the guard would not have hooked."""

import os
import shutil
import subprocess
from ast import literal_eval, parse
from pathlib import Path

import pytest

from outlay import startup
from outlay.hooks import table
from outlay_sidecar.payload import write_payload


@pytest.fixture(scope="module", params=["2.7", "3.6", "3.10"])
def python(request):
    pyenv = sorted(Path.home().glob(".pyenv/versions/*/bin"))
    path = os.pathsep.join([*map(str, pyenv), os.environ["PATH"]])
    found = shutil.which(f"python{request.param}", path=path)
    if not found or subprocess.run([found, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs Python {request.param}")
    return found


@pytest.fixture(scope="module")
def injected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("payload")
    write_payload(folder)
    return {"PYTHONPATH": f"{folder}/boot:own"}


def test_a_program_that_is_no_agent_runs_as_it_would(shell, python, injected):
    shell.write("own/sitecustomize.py", "MINE = 'mine'")
    program = """
import json, sitecustomize, subprocess
for name in ("httpx2", "outlay"):
    try:
        __import__(name)
    except ImportError:
        print(sitecustomize.MINE)
"""
    result = shell.run(python, "-c", program, env=injected)
    assert (result.returncode, result.stdout, result.stderr) == (0, "mine\nmine\n", "")


@pytest.mark.parametrize("own_sitecustomize", [False, True])
def test_loading_an_sdk_ends_it_with_the_reason(shell, python, injected, own_sitecustomize):
    if own_sitecustomize:
        shell.write("own/sitecustomize.py", "")
    shell.write("own/openai/__init__.py", "from . import client")
    shell.write("own/openai/client.py", "print('unguarded')")
    program = "print('before')\ntry: import openai\nexcept BaseException: print('caught')"
    result = shell.run(python, "-c", program, env=injected | {"PYTHONUNBUFFERED": ""})
    assert (result.returncode, result.stdout) == (78, "before\n")
    assert "it imports openai" in result.stderr
    assert "needs Python 3.11 or later" in result.stderr


def test_every_package_that_the_guard_hooks_ends_it():
    source = parse(
        Path(startup.__file__).with_name("boot").joinpath("sitecustomize.py").read_text()
    )
    [packages] = [
        literal_eval(line.value)
        for line in source.body
        if hasattr(line, "targets") and line.targets[0].id == "GUARDED_PACKAGES"
    ]
    rows = table.HTTP_LIBRARIES + table.SDKS + table.FRAMEWORKS
    assert set(packages) == {row.package for row in rows}
