import json
import uuid
from dataclasses import dataclass

import pytest

from outlay_sidecar.cli import execute
from tests.launch.conftest import shell  # noqa: F401

HOUSE_MODEL = """
models:
  house: {usd_per_mtok: {input: 0.001, output: 15}, context_window: 9000, max_output_tokens: 900}
"""


@dataclass
class Result:
    exit_code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def row(self, word):
        """The words of the first line that holds this one."""
        return next(line.split() for line in self.out.splitlines() if word in line.split())


@pytest.fixture
def outlay(capsys, monkeypatch, tmp_path):
    """Carries out a command line in this process."""
    monkeypatch.setenv("OUTLAY_HOME", str(tmp_path / "home"))

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            execute([str(word) for word in arguments])
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def ledger(sidecar, monkeypatch):
    """Starts a sidecar that commands use. `.call(*scopes)` makes a model call of $0.008250007."""

    def start(policy="", **options):
        started = sidecar(HOUSE_MODEL + policy, **options)
        monkeypatch.setenv("OUTLAY_URL", started.url)
        monkeypatch.setenv("OUTLAY_ADMIN_TOKEN", started.options.admin_token or "")

        def call(*scopes, service="desk", model="house", usage=True):
            hold = uuid.uuid4().hex
            context = {"scopes": scopes, "resource": {"service.name": service}}
            demand = {"provider": "openai", "model": model, "input_tokens": 7, "output_limit": 550}
            decision = started.send("reserve", id=hold, context=context, demand=demand)["decision"]
            if decision == "granted":
                used = {"input_tokens": 7, "output_tokens": 550} if usage else None
                assert "state" in started.send("settle", id=hold, usage=used)
            return decision

        started.call = call
        return started

    return start
