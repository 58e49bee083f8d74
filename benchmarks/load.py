"""Many clients at once, written thin so that the servers are what is measured."""

import asyncio
import json
import os
import re
import time
from collections.abc import Awaitable, Callable
from itertools import count

import uvloop

from benchmarks.rig import RESOURCE

CLIENTS = 64
Call = Callable[[], Awaitable[None]]

_LENGTH = re.compile(rb"(?i)content-length: (\d+)")
_CHAT = json.dumps(
    {"model": "gpt-4o", "max_tokens": 1000, "messages": [{"role": "user", "content": "Hello."}]}
).encode()
_RESERVE = (
    b'{"op":"reserve","id":"%s","context":%s,"demand":'
    b'{"provider":"openai","model":"gpt-4o","input_tokens":100,"output_limit":1000}}'
)
_SETTLE = b'{"op":"settle","id":"%s","usage":{"input_tokens":20,"output_tokens":1000}}'


def _context(run_id: str) -> bytes:
    return json.dumps({"resource": RESOURCE, "scopes": [{"kind": "run", "id": run_id}]}).encode()


def _new_id() -> bytes:
    return os.urandom(12).hex().encode()


async def _http(port: int) -> Callable[[bytes, bytes], Awaitable[None]]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = b"POST %s HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer sk-big\r\n"
    head += b"content-type: application/json\r\ncontent-length: %d\r\n\r\n"

    async def post(path: bytes, body: bytes) -> None:
        writer.write(head % (path, len(body)) + body)
        headers = await reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(headers)
        assert headers.startswith(b"HTTP/1.1 200") and length, headers
        await reader.readexactly(int(length[1]))

    return post


class Stream:
    """As with the guard, a settlement goes with the next question."""

    async def connect(self, port: int) -> "Stream":
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 22)
        self._writer.write(b"{}\n")
        await self._reader.readline()
        self._unsent, self._unanswered = b"", 0
        return self

    def tell(self, *messages: bytes) -> None:
        entries = (b'"%d":%s' % entry for entry in enumerate(messages, self._unanswered))
        self._unsent += b"{%s}\n" % b",".join(entries)
        self._unanswered += len(messages)

    async def ask(self, *messages: bytes) -> None:
        self.tell(*messages)
        self._writer.write(self._unsent)
        self._unsent = b""
        while self._unanswered:
            replies = json.loads(await self._reader.readline()).values()
            assert not any("error" in each or "refusal" in each for each in replies), replies
            self._unanswered -= len(replies)


async def through_gateway(port: int) -> Call:
    post = await _http(port)
    return lambda: post(b"/v1/chat/completions", _CHAT)


async def through_stream(port: int, provider_port: int | None = None, run_id: str = "") -> Call:
    stream, context = await Stream().connect(port), _context(run_id or _new_id().decode())
    call_provider = await through_gateway(provider_port) if provider_port else None

    async def call() -> None:
        await stream.ask(_RESERVE % (call_id := _new_id(), context))
        if call_provider:
            await call_provider()
        stream.tell(_SETTLE % call_id)

    return call


async def through_http_api(port: int) -> Call:
    post, context = await _http(port), _context(_new_id().decode())

    async def call() -> None:
        await post(b"/v1/reserve", _RESERVE % (call_id := _new_id(), context))
        await post(b"/v1/settle", _SETTLE % call_id)

    return call


async def whole_runs(port: int, runs_per_call: int) -> Call:
    """Each run is opened, makes one model call, and is closed."""
    stream = await Stream().connect(port)

    async def call() -> None:
        runs = [(_new_id(), _context(_new_id().decode())) for _ in range(runs_per_call)]
        stream.tell(*(b'{"op":"open","context":%s}' % context for _, context in runs))
        stream.tell(*(_RESERVE % run for run in runs))
        stream.tell(*(_SETTLE % call_id for call_id, _ in runs))
        await stream.ask(*(b'{"op":"close","report":false,"context":%s}' % c for _, c in runs))

    return call


def drive(connect: Callable[[], Awaitable[Call]], calls: int, clients: int = CLIENTS) -> float:
    """Calls a second."""

    async def run() -> float:
        connected, numbers = [await connect() for _ in range(clients)], count()

        async def keep_calling(call: Call) -> None:
            while next(numbers) < calls:
                await call()

        started = time.perf_counter()
        await asyncio.gather(*map(keep_calling, connected))
        return calls / (time.perf_counter() - started)

    rate: float = uvloop.run(run())
    return rate
