import pytest

from tests.rig.provider import Answer


def play(request):
    """The researcher searches for ever. The boss delegates once, and repeats what came back."""
    tools = [tool["function"]["name"] for tool in request.body.get("tools", [])]
    last = request.body.get("messages", [{"content": ""}])[-1]
    if "search" in tools:
        return Answer("", tool_calls=[("search", {})])
    if "research" in tools and last["role"] != "tool":
        return Answer("", tool_calls=[("research", {"input": "owls"})])
    return f"Heard: {last['content']}"


@pytest.fixture(autouse=True)
def model(provider, monkeypatch):
    provider.script = play
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
