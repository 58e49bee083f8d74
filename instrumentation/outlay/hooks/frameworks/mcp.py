"""Tool calls that an MCP client sends."""

from contextlib import suppress
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from outlay.hooks.patching import Patcher, require
from outlay.modes import ASYNC
from outlay.runtime import runtime
from outlay.tools.keys import KEY_PARAMETER
from outlay.tools.known import Tool, annotated_effect
from outlay.tools.notices import ToolRefusal
from outlay.tools.operations import Operation, Paused

DUPLICATE_MARK = "duplicate"
_MAX_PAGES = 100

_listed: WeakKeyDictionary[object, dict[str, Tool]] = WeakKeyDictionary()


def install(patcher: Patcher, module: ModuleType) -> None:
    client = require(module, "ClientSession")
    patcher.wrap(client, "_absorb_tool_listing", _absorb_listing, expects=("result",))
    patcher.wrap(client, "call_tool", _call_tool, expects=("name", "arguments", "meta"))


def _absorb_listing(original: Any, client: Any, /, *args: Any, **kwargs: Any) -> Any:
    listing = original(client, *args, **kwargs)
    tools = _listed.setdefault(client, {})
    for listed in listing.tools:
        hints = listed.annotations
        effect = hints and annotated_effect(hints.read_only_hint, hints.destructive_hint)
        tools[listed.name] = tool = Tool(listed.name, effect)
        runtime.declared_tools.add(tool, client)
    return listing


async def _call_tool(original: Any, client: Any, /, *args: Any, **kwargs: Any) -> Any:
    from mcp import MCPError, types

    name, arguments = _asked(*args, **kwargs)

    async def execute(operation: Operation) -> Any:
        sent = kwargs
        if operation.is_capped:
            sent = kwargs | {"meta": {KEY_PARAMETER: operation.key, **(kwargs.get("meta") or {})}}
        try:
            result = await original(client, *args, **sent)
        except MCPError as error:
            if error.code == types.HEADER_MISMATCH:  # turned away unread; the client sends it again
                raise Paused(error) from None
            raise
        if isinstance(result, types.InputRequiredResult):
            raise Paused(result)
        if (result.meta or {}).get(DUPLICATE_MARK) is True:
            operation.refund("duplicate")
        return result

    result = await runtime.tools.perform(
        ASYNC, "mcp", await _describe(client, name), arguments or {}, execute
    )
    if isinstance(result, ToolRefusal):
        text = types.TextContent(type="text", text=str(result))
        return types.CallToolResult(content=[text], is_error=True)
    return result


def _asked(name: str, arguments: Any = None, *_: Any, **__: Any) -> tuple[str, Any]:
    return name, arguments


async def _describe(client: Any, name: str) -> Tool:
    if client not in _listed and not runtime.tools.known.effect_in_policy(
        name, await runtime.client.rules(ASYNC)
    ):
        await _list_tools(client)
    return _listed.get(client, {}).get(name) or Tool(name)


async def _list_tools(client: Any) -> None:
    """For the annotations of a server whose tools the program calls without having listed them."""
    from mcp import MCPError, types

    cursor = None
    with suppress(MCPError):
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
            if not (cursor := page.next_cursor):
                break
    _listed.setdefault(client, {})
