"""A release within its range whose insides have changed, and packages that only share a name."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.sdks.ways import ANSWER, POLICY
from tests.versions.ranges import RANGES

PRELUDE = """
import outlay, requests, os

def ask():
    body = {"model": "house", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 7}
    requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)

def attempt(function, **limits):
    try:
        with outlay.run(**limits):
            function()
        print("ok")
    except outlay.OutlayError as error:
        print(type(error).__name__, error)
"""
SESSION = """
class ClientSession:
    async def call_tool(self, tool):
        print("ran")
"""


@pytest.fixture
def run(sidecar, provider, tmp_path):
    """Runs a program beside these files. Gives the lines of its output and of its log."""

    def run(program, files=None, policy=""):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        provider.script = ANSWER
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
        env = os.environ | provider.env | sidecar(POLICY + policy).env
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(), done.stderr.splitlines()

    return run


def release(package, version, **modules):
    """The files of a future release, which no index has yet."""
    metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
    files = {f"{package}-{version}.dist-info/METADATA": metadata, f"{package}/__init__.py": ""}
    return files | {
        f"{package}/{name.replace('__', '/')}.py": text for name, text in modules.items()
    }


@pytest.mark.parametrize(
    "version", ["2.99.0", "3.0.0", None], ids=["changed", "too new", "vendored"]
)
def test_a_framework_that_does_not_fit_stops_only_the_limit_that_needs_it(run, provider, version):
    files = release("mcp", version, client__session=SESSION)
    if version is None:
        del files["mcp-None.dist-info/METADATA"]
    program = """
        import asyncio
        from mcp.client.session import ClientSession

        def work():
            ask()
            asyncio.run(ClientSession().call_tool("pay"))

        attempt(work, max_cost=1)
        attempt(ask, max_writes=5)
        attempt(work, max_writes=5)
        attempt(work, max_cost=0)
    """
    [ran, capped, no_tool, with_tool, spent], [logged] = run(program, files)

    assert (ran, capped, no_tool) == ("ran", "ok", "ok")
    assert with_tool.startswith("BudgetUnenforceable Outlay cannot enforce tool caps with")
    assert with_tool.endswith(f"pip install 'mcp{RANGES['mcp']}'")
    assert spent.startswith("BudgetExhausted")
    assert "cannot enforce tool caps" in logged
    assert provider.calls == 3


def test_a_shadow_budget_stops_nothing(run):
    program = """
        import asyncio
        from mcp.client.session import ClientSession
        attempt(lambda: asyncio.run(ClientSession().call_tool("pay")))
    """
    policy = "budgets: [{name: trial, scope: run, max_writes: 0, mode: shadow}]"
    output, _ = run(program, release("mcp", "3.0.0", client__session=SESSION), policy)
    assert output == ["ran", "ok"]


def test_with_its_entry_points_gone_too_the_limit_is_refused_at_model_calls(run, provider):
    program = """
        import mcp.moved
        attempt(ask, max_cost=1)
        attempt(ask, max_writes=5)
    """
    [capped, refused], [logged] = run(program, release("mcp", "2.99.0", moved=""))

    assert capped == "ok"
    assert refused.startswith("BudgetUnenforceable")
    assert "mcp.client.session is gone" in refused
    assert "mcp 2.99.0" in logged
    assert provider.calls == 1


def test_an_sdk_whose_hook_does_not_fit_is_refused_and_other_clients_are_not(run, provider):
    program = """
        outlay.OutlayInstrumentor().uninstrument()
        import openai
        from openai._base_client import BaseClient

        build = BaseClient._build_request
        BaseClient._build_request = lambda self, renamed, **more: build(self, renamed, **more)
        outlay.OutlayInstrumentor().instrument()
        create = openai.OpenAI().responses.create
        attempt(lambda: create(model="house", input="Hi", max_output_tokens=7), max_cost=1)
        attempt(ask, max_cost=1)
    """
    [refused, other], [logged] = run(program)

    assert refused.startswith("BudgetUnenforceable")
    assert "_build_request no longer takes options" in refused
    assert refused.endswith(f"pip install 'openai{RANGES['openai']}'")
    assert "cannot enforce limits on model calls" in logged
    assert (other, provider.calls) == ("ok", 1)


def test_an_http_library_in_which_no_call_could_be_seen_cannot_be_imported(run):
    program = """
        for _ in range(2):
            attempt(lambda: __import__("httpx.moved"))
    """
    output, _ = run(program, release("httpx", "0.99.0", moved=""))
    assert [line.split()[0] for line in output] == ["ConfigError"] * 2


@pytest.mark.parametrize(
    "files",
    [{"agents.py": "run = 1"}, {"agents/__init__.py": "", "agents/run.py": "def main(): ..."}],
    ids=["module", "package"],
)
def test_a_programs_own_package_may_have_a_frameworks_name(run, files):
    program = """
        from agents import run
        attempt(ask, max_writes=1, max_cost=1)
    """
    assert run(program, files) == (["ok"], [])
