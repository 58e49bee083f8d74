"""A real MCP server over HTTP on loopback, which keeps a list of what it really did."""

import threading
from contextlib import contextmanager

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

from tests.rig.programs import bound_socket, eventually

READS = types.ToolAnnotations(read_only_hint=True)
WRITES = types.ToolAnnotations(read_only_hint=False, destructive_hint=False)


def build(done):
    server = MCPServer("shop", log_level="ERROR")

    @server.tool(annotations=READS)
    def get_order(order_id: str) -> str:
        done.append(("get_order", order_id))
        return "shipped"

    @server.tool(annotations=WRITES)
    def send_email(to: str) -> str:
        done.append(("send_email", to))
        return "sent"

    @server.tool(annotations=WRITES)
    def refund(order_id: str, context: Context) -> types.CallToolResult:
        effect = "refund", context.request_context.meta["idempotency_key"]
        if effect in done:
            text = types.TextContent(type="text", text="already refunded")
            return types.CallToolResult(content=[text], _meta={"duplicate": True})
        done.append(effect)
        raise TimeoutError("The bank did not answer.")

    @server.tool(annotations=WRITES)
    def confirm(context: Context) -> str | types.InputRequiredResult:
        if context.request_state is None:
            return types.InputRequiredResult(request_state="asked")
        done.append(("confirm", ""))
        return "confirmed"

    @server.tool()
    def purge() -> str:
        done.append(("purge", ""))
        return "purged"

    return server


@contextmanager
def serving(done, path="/mcp"):
    """Yields the server's URL. With the path `/sse` it speaks the transport of old clients."""
    shop = build(done)
    app = shop.sse_app() if path == "/sse" else shop.streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with bound_socket() as sock:
        thread = threading.Thread(target=server.run, args=([sock],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{sock.getsockname()[1]}{path}"
        server.should_exit = True
        thread.join(30)
