"""A local stand-in for OpenAI's chat API, so that the examples need no key and cost nothing.

    with StandInProvider(script) as provider:
        client = openai.OpenAI(base_url=provider.base_url, api_key="none")

The script plays the model: it takes a request's body and gives a `Reply`. Run as a program, this
file serves a model that is never done, for as long as the command after it runs:

    python examples/stand_in_provider.py outlay run --max-cost 0.25 -- python agent.py
"""

import json
import os
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]


@dataclass
class Reply:
    """What the model says, and the tools that it calls, each as (name, arguments)."""

    text: str = ""
    tool_calls: list[tuple[str, Json]] = field(default_factory=list)


Script = Callable[[Json], Reply]


def in_order(*replies: Reply) -> Script:
    """A script that gives these replies, one for each step of a conversation, then the last again.

    It counts steps from the request, so that it also suits an agent that was restarted.
    """

    def script(request: Json) -> Reply:
        step = sum(message["role"] == "assistant" for message in request["messages"])
        return replies[min(step, len(replies) - 1)]

    return script


def never_done(request: Json) -> Reply:
    return Reply("Churn rose for several reasons, each of which deserves a closer look. " * 80)


class StandInProvider(ThreadingHTTPServer):
    """Keeps the usage of every request that it answers in `billed`."""

    def __init__(self, script: Script = never_done) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.billed: list[dict[str, int]] = []
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.base_url, "OPENAI_API_KEY": "none"}

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def complete(self, request: Json) -> Json:
        reply = self.script(request)
        message: Json = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            message["tool_calls"] = [_tool_call(*call) for call in reply.tool_calls]
        read, written = _tokens([request["messages"], request.get("tools")]), _tokens(message)
        usage = {"prompt_tokens": read, "completion_tokens": written}
        self.billed.append(usage)
        finish_reason = "tool_calls" if reply.tool_calls else "stop"
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": usage | {"total_tokens": read + written},
        }


class _Handler(BaseHTTPRequestHandler):
    server: StandInProvider

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions" or request.get("stream"):
            self.send_error(404, "This stand-in serves only chat completions, unstreamed")
            return
        body = json.dumps(self.server.complete(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _tool_call(name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}


def _tokens(value: object) -> int:
    return len(json.dumps(value)) // 4


def main(command: list[str]) -> int:
    if not command:
        sys.exit(f"usage: {sys.argv[0]} COMMAND...")
    with StandInProvider() as provider:
        direct = {"no_proxy": "127.0.0.1"}
        exit_code = subprocess.call(command, env=os.environ | provider.env | direct)
    read = sum(usage["prompt_tokens"] for usage in provider.billed)
    written = sum(usage["completion_tokens"] for usage in provider.billed)
    print(
        f"provider: billed {len(provider.billed)} requests, "
        f"{read:,} input tokens, {written:,} output tokens"
    )
    return exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
