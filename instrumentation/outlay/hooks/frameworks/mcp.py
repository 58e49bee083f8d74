"""Charges the tool calls that an MCP client sends.

The hook is on `send_request`, because pydantic-ai 1.x and MCP's tasks do not use `call_tool`.
Messages are read and built by their fields' names in the protocol. Those are the same in every
release, while the names in Python are not.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from outlay.errors import OutlayError
from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.known import Tool, annotated_effect
from outlay.tools.notices import ToolRefusal, with_count
from outlay.tools.operations import Operation, Paused

_MAX_PAGES = 100
# With this error a server rejects a request before running it, and the client sends it again.
_HEADER_MISMATCH = -32020

# For each session, the tools that its server has listed, by name.
_listed: WeakKeyDictionary[object, dict[str, Tool]] = WeakKeyDictionary()


def install(patcher: Patcher, module: ModuleType) -> None:
    session = require(module, "ClientSession")
    patcher.wrap(session, "send_request", _send_request, expects=("request",))
    # From mcp 2, a client can take a listing from its cache, and then it sends no request.
    if hasattr(session, "_absorb_tool_listing"):
        patcher.wrap(session, "_absorb_tool_listing", _absorb_tool_listing, expects=("result",))


async def _send_request(
    original: Any, session: Any, /, request: Any, *args: Any, **kwargs: Any
) -> Any:
    def send(request: Any) -> Any:
        return original(session, request, *args, **kwargs)

    method = getattr(request, "root", request).method  # mcp 1.x wraps each request in a union
    if method == "tools/call":
        return await _call_tool(session, request, send)
    result = await send(request)
    if method == "tools/list":
        _remember_tools(session, result)
    return result


def _absorb_tool_listing(original: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
    listing = original(session, *args, **kwargs)
    _remember_tools(session, listing)
    return listing


async def _call_tool(session: Any, request: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    from mcp import types

    async def execute(operation: Operation) -> Any:
        sent = _with_key(request, operation.key) if operation.is_capped else request
        try:
            result = await send(sent)
        except Exception as error:
            if getattr(error, "code", None) == _HEADER_MISMATCH:
                raise Paused(error) from None
            raise
        if getattr(result, "result_type", None) == "input_required":
            raise Paused(result)
        if _as_json(result, only={"meta", "_meta"}).get("_meta", {}).get("duplicate") is True:
            operation.refund("duplicate")
        return _with_count(result, operation.count_for("mcp"))

    call = _as_json(request)["params"]
    tool = await _describe(session, call["name"])
    result = await runtime.tools.perform(ASYNC, "mcp", tool, call.get("arguments", {}), execute)
    if not isinstance(result, ToolRefusal):
        return result
    if "task" in call:  # The caller expects a task to poll, so it could not read an error result.
        raise OutlayError(str(result))
    text = {"type": "text", "text": str(result)}
    return types.CallToolResult.model_validate({"content": [text], "isError": True})


def _with_key(request: Any, key: str) -> Any:
    """A copy of the request with the operation key, unless the program gave a key of its own."""
    message = _as_json(request)
    message["params"]["_meta"] = {KEY_PARAMETER: key} | message["params"].get("_meta", {})
    return type(request).model_validate(message)


def _with_count(result: Any, count: str) -> Any:
    """The count goes at the end of the last block, since many clients send on only one."""
    blocks = getattr(result, "content", None)
    if count and blocks and blocks[-1].type == "text":
        blocks[-1].text = with_count(blocks[-1].text, count)
    return result


async def _describe(session: Any, name: str) -> Tool:
    if session not in _listed:
        rules = await runtime.client.rules(ASYNC)
        if not runtime.tools.known.effect_in_policy(name, rules):
            await _list_tools(session)
    return _listed.get(session, {}).get(name) or Tool(name)


async def _list_tools(session: Any) -> None:
    """Ask for the annotations of a server whose tools the program calls without listing them."""
    from mcp import types

    message: dict[str, Any] = {"method": "tools/list"}
    with suppress(Exception):  # The call can still be made, and then counts as destructive.
        for _ in range(_MAX_PAGES):
            request = types.ListToolsRequest.model_validate(message)
            page = await session.send_request(request, types.ListToolsResult)
            cursor = _as_json(page).get("nextCursor")
            # Early releases leave the cursor out of the request, and so get the same page again.
            if not cursor or message.get("params") == {"cursor": cursor}:
                break
            message["params"] = {"cursor": cursor}
    _listed.setdefault(session, {})


def _remember_tools(session: Any, listing: Any) -> None:
    tools = _listed.setdefault(session, {})
    for listed in _as_json(listing).get("tools", ()):
        hints = listed.get("annotations") or {}
        effect = annotated_effect(hints.get("readOnlyHint"), hints.get("destructiveHint"))
        tools[listed["name"]] = tool = Tool(listed["name"], effect)
        runtime.declared_tools.add(tool, session)


def _as_json(message: Any, only: set[str] | None = None) -> dict[str, Any]:
    """A message as the protocol spells it. A program may have asked for a result in that form."""
    if isinstance(message, dict):
        return message
    return dict(message.model_dump(mode="json", by_alias=True, exclude_none=True, include=only))
