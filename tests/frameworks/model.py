"""The stand-in model of these tests."""

from tests.rig.provider import Answer

# The frameworks never close their clients, so a connection that stayed open would be leaked.
_CLOSE = {"connection": "close"}


def calls(tool, **arguments):
    return Answer("", tool_calls=[(tool, arguments)], headers=_CLOSE)


def play(request):
    """The researcher searches for ever. The boss delegates once, and repeats what came back."""
    tools = [tool["function"]["name"] for tool in request.body.get("tools", [])]
    last = request.body.get("messages", [{"content": ""}])[-1]
    if "search" in tools:
        return calls("search")
    if "research" in tools and last["role"] != "tool":
        return calls("research", input="owls")
    return Answer(f"Heard: {last['content']}", headers=_CLOSE)
