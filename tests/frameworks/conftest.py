import pytest

from tests.frameworks.model import play


@pytest.fixture(autouse=True)
def model(provider, monkeypatch):
    provider.script = play
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
