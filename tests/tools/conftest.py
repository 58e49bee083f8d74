import pytest

from outlay.hooks.frameworks.langchain import tools as langchain_tools
from outlay.runtime import runtime
from outlay.tools.known import Registry


@pytest.fixture(autouse=True)
def _no_tools_of_other_tests(monkeypatch):
    """Tests share tool names, and a declaration lasts until its function is collected."""
    monkeypatch.setattr(runtime, "declared_tools", Registry())
    monkeypatch.setattr(langchain_tools, "_tools", Registry())
    monkeypatch.setattr(langchain_tools, "_functions", Registry())
