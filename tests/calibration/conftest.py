import pytest

from tests.calibration.agents import MODELS, Fleet
from tests.cli.conftest import outlay  # noqa: F401


@pytest.fixture
def fleet(sidecar, monkeypatch):
    """Starts a sidecar that commands use, and gives the agents that report to it."""

    def start(policy="", **options):
        started = sidecar(MODELS + policy, **options)
        monkeypatch.setenv("OUTLAY_URL", started.url)
        monkeypatch.setenv("OUTLAY_ADMIN_TOKEN", started.options.admin_token)
        return Fleet(started)

    return start
