"""A stand-in provider that is quick enough not to be what is measured: `provider.py PORT`.

Every candidate is billed as 20 tokens in and its output limit out. A request's `user` field may
hold `delay=SECONDS`, `chunks=N` or `drop=1`. `GET /billed` reads the totals and clears them.
"""

import asyncio
import json
import re
import sys
from collections import Counter
from functools import cache
from typing import Any

import httptools
import uvloop

INPUT_TOKENS = 20
_SETTING = re.compile(
    rb'(?:"|\b)(n|max_tokens|stream|delay|chunks|drop|include_usage)"?[:=] ?([\w.]+)'
)
billed: Counter[str] = Counter()


def _response(body: bytes, kind: bytes = b"application/json", missing: int = 0) -> bytes:
    head = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\ncontent-length: %d\r\n\r\n"
    return head % (kind, len(body) + missing) + body


def _chat(output_tokens: int, **fields: object) -> dict[str, object]:
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": output_tokens}
    usage["total_tokens"] = INPUT_TOKENS + output_tokens
    return {"id": "c", "created": 1, "model": "gpt-4o", "usage": usage} | fields


@cache
def _reply(path: bytes, output_tokens: int, candidates: int) -> bytes:
    body: dict[str, object]
    if path.endswith(b"/messages"):
        body = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
        body |= {"content": [{"type": "text", "text": "Hello."}], "stop_reason": "end_turn"}
        body["usage"] = {"input_tokens": INPUT_TOKENS, "output_tokens": output_tokens}
    elif path.endswith(b"/responses"):
        body = {"id": "r", "object": "response", "model": "gpt-4o", "status": "completed"}
        body |= {
            "output": [],
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": output_tokens},
        }
    elif path.endswith(b":generateContent"):
        content = {"role": "model", "parts": [{"text": "Hello."}]}
        body = {"candidates": [{"content": content, "finishReason": "STOP"}]}
        body["usageMetadata"] = {
            "promptTokenCount": INPUT_TOKENS,
            "candidatesTokenCount": output_tokens,
        }
    elif path.endswith(b"/converse"):
        body = {"output": {"message": {"role": "assistant", "content": [{"text": "Hello."}]}}}
        body["stopReason"] = "end_turn"
        body["usage"] = {"inputTokens": INPUT_TOKENS, "outputTokens": output_tokens}
    else:
        message = {"role": "assistant", "content": "Hello."}
        choices = [
            {"index": n, "message": message, "finish_reason": "stop"} for n in range(candidates)
        ]
        body = _chat(output_tokens, object="chat.completion", choices=choices)
    return _response(json.dumps(body).encode())


@cache
def _stream(output_tokens: int, chunks: int, with_usage: bool, dropped: bool) -> bytes:
    def chunk(delta: dict[str, str], finish: str | None = None) -> dict[str, object]:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return _chat(0, object="chat.completion.chunk", choices=choices, usage=None)

    events = [chunk({"content": "word"})] * chunks
    if not dropped:
        events.append(chunk({}, "stop"))
        events += [_chat(output_tokens, object="chat.completion.chunk", choices=[])] * with_usage
    lines = [json.dumps(event, separators=(",", ":")) for event in events] + ["[DONE]"] * (
        not dropped
    )
    body = "".join(f"data: {line}\n\n" for line in lines).encode()
    return _response(body, b"text/event-stream", missing=dropped)


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._path, self._body = url.partition(b"?")[0], bytearray()

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._path == b"/billed":
            self._transport.write(_response(json.dumps(billed).encode()))
            billed.clear()
            return
        if self._parser.get_method() != b"POST":
            self._transport.write(_response(b'{"data":[]}'))
            return
        # Settings are near one end or the other, so a long prompt costs nothing to skip.
        body = bytes(self._body if len(self._body) < 600 else self._body[:300] + self._body[-300:])
        asked = dict(_SETTING.findall(body))
        candidates = int(asked.get(b"n", 1))
        output_tokens = candidates * int(asked.get(b"max_tokens", 1000))
        billed.update(calls=1, input_tokens=INPUT_TOKENS, output_tokens=output_tokens)
        dropped = b"drop" in asked
        if asked.get(b"stream") == b"true":
            chunks, with_usage = int(asked.get(b"chunks", 10)), b"include_usage" in asked
            reply = _stream(output_tokens, chunks, with_usage, dropped)
        else:
            reply = _reply(self._path, output_tokens, candidates)
        if delay := float(asked.get(b"delay", 0)):
            asyncio.get_running_loop().call_later(delay, self._send, reply, dropped)
        else:
            self._send(reply, dropped)

    def _send(self, reply: bytes, dropped: bool) -> None:
        if not self._transport.is_closing():
            self._transport.write(reply)
        if dropped:
            self._transport.close()


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(
        _Connection, "127.0.0.1", port, backlog=1024
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
