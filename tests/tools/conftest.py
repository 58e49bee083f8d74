import pytest

from outlay.hooks.frameworks import langchain_tools
from outlay.tools import known


@pytest.fixture(autouse=True)
def _no_tools_of_other_tests(monkeypatch):
    """Tests share tool names, and a declaration lasts until its function is collected."""
    monkeypatch.setattr(known, "declared", known.Registry())
    monkeypatch.setattr(langchain_tools, "_tools", known.Registry())
    monkeypatch.setattr(langchain_tools, "_functions", known.Registry())
