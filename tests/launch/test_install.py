"""Outlay works as its users get it: installed, and away from this checkout."""

import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.launch.harness import REPOSITORY, RUNAWAY, foreign_python
from tests.rig.programs import require

SOURCES = ("pyproject.toml", "README.md", "LICENSE", "NOTICE", "instrumentation", "sidecar")
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
GUARD = tomllib.loads((REPOSITORY / "instrumentation/pyproject.toml").read_text())["project"]
UV = [sys.executable, "-m", "uv", "--offline", "--no-cache"]

# It uses requests, because the OpenAI SDK would bring in one of the sidecar's dependencies.
PLAIN_RUNAWAY = """
import os, requests
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 10}
for _ in range(20):
    requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
"""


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


def package_names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def test_the_guard_is_declared_the_same_alone_as_in_the_whole_product():
    for key in ("version", "requires-python", "license", "license-files", "entry-points"):
        assert GUARD[key] == PROJECT[key], key
    assert set(GUARD["dependencies"]) < set(PROJECT["dependencies"])


def test_the_guard_alone_is_capped_by_a_sidecar_elsewhere(shell, provider, sources, sidecar):
    python = foreign_python(shell.folder / "venv", "requests", *GUARD["dependencies"])
    wheel = built_wheel(sources / "instrumentation")
    subprocess.run([*UV, "pip", "install", "--python", python, "--no-deps", wheel], check=True)
    shutil.rmtree(sources)

    [site] = shell.folder.glob("venv/lib/*/site-packages")
    installed = {canonicalize_name(each.name): each for each in distributions(path=[str(site)])}
    sidecar_only = package_names(PROJECT["dependencies"]) - package_names(GUARD["dependencies"])
    assert not installed.keys() & sidecar_only
    assert not (site / "outlay_sidecar").exists()
    assert not python.with_name("outlay").exists()
    guard = installed["outlay-instrumentation"]
    assert package_names(guard.requires) == package_names(GUARD["dependencies"])
    assert {point.group for point in guard.entry_points} == PROJECT["entry-points"].keys()
    assert guard.read_text("licenses/LICENSE") == (REPOSITORY / "LICENSE").read_text()
    # The rest of the product's notice is about the sidecar's price data.
    assert (REPOSITORY / "NOTICE").read_text().startswith(guard.read_text("licenses/NOTICE"))

    elsewhere = sidecar("budgets: [{name: each-run, scope: run, max_model_requests: 2}]")
    shell.write("agent.py", PLAIN_RUNAWAY)
    result = shell.run(python, "agent.py", env=provider.env | {"OUTLAY_URL": elsewhere.url})
    assert provider.calls == 2, result.stderr
    assert "BudgetExhausted" in result.stderr


def test_the_demo_stops_its_agent_and_agrees_with_the_provider(shell):
    for name in ("scripts", "examples"):
        shutil.copytree(REPOSITORY / name, shell.folder / name)
    (shell.folder / ".venv").symlink_to(sys.prefix)
    result = shell.run("scripts/demo")
    assert result.returncode == 0, result.stderr
    billed = re.search(r"provider: billed (\d+) requests(, .*)", result.stdout)
    assert f"{billed[1]} model requests{billed[2]}" in result.stderr
    assert 0.2 < float(re.search(r"spent \$([\d.]+) of \$0.25", result.stderr)[1]) <= 0.25
