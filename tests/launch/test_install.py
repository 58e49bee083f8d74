"""Outlay works as its users get it: installed, and away from this checkout."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.launch.harness import REPOSITORY, RUNAWAY, foreign_python
from tests.rig.programs import require

SOURCES = ("pyproject.toml", "README.md", "LICENSE", "NOTICE", "instrumentation", "sidecar")
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
UV = [sys.executable, "-m", "uv", "--offline", "--no-cache"]


@pytest.fixture
def sources(tmp_path):
    copy = tmp_path / "sources"
    copy.mkdir()
    for name in SOURCES:
        if (REPOSITORY / name).is_dir():
            skip = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPOSITORY / name, copy / name, ignore=skip)
        else:
            shutil.copy(REPOSITORY / name, copy)
    return copy


def built_wheel(sources):
    """By way of the source distribution, so that both are tried."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", sources], check=True)
    return next(sources.glob("dist/*.whl"))


def git_url(sources):
    git = [require("git"), "-C", sources, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Sources"]):
        subprocess.run([*git, *command], check=True)
    return f"git+{sources.as_uri()}"


@pytest.mark.parametrize("package", [built_wheel, git_url])
def test_once_installed_it_stops_an_agent_at_its_cap(shell, provider, sources, package):
    # The environment has what the project declares and no more, linked so as to need no network.
    python = foreign_python(shell.folder / "venv", "openai", "hatchling", *PROJECT["dependencies"])
    install = ["pip", "install", "--python", python, "--no-deps", "--no-build-isolation"]
    subprocess.run([*UV, *install, package(sources)], check=True)
    shutil.rmtree(sources)
    shell.write("agent.py", RUNAWAY)
    outlay = python.with_name("outlay")

    flags = ["--max-cost", "1", "--max-model-requests", "2"]
    result = shell.run(outlay, "run", *flags, python, "agent.py", env=provider.env)
    assert provider.calls == 2, result.stderr
    assert "was stopped by its budget" in result.stderr

    alone = provider.env | {"OUTLAY_URL": "unix:///nowhere", "OUTLAY_TIMEOUT": "0.2"}
    assert "SidecarUnavailable" in shell.run(python, "agent.py", env=alone).stderr
    assert provider.calls == 2
    assert shell.run(outlay, "--help").returncode == 0


def test_the_demo_stops_its_agent_and_agrees_with_the_provider(shell):
    for name in ("scripts", "examples"):
        shutil.copytree(REPOSITORY / name, shell.folder / name)
    (shell.folder / ".venv").symlink_to(sys.prefix)
    result = shell.run("scripts/demo")
    assert result.returncode == 0, result.stderr
    billed = re.search(r"provider: billed (\d+) requests(, .*)", result.stdout)
    assert f"{billed[1]} model requests{billed[2]}" in result.stderr
    assert 0.2 < float(re.search(r"spent \$([\d.]+) of \$0.25", result.stderr)[1]) <= 0.25
