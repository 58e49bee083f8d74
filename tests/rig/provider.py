"""A model provider on loopback. Its own count of what it billed is what tests hold Outlay to.

    with Provider() as provider:
        provider.script = lambda request: Answer("Hi", input_tokens=100, output_tokens=10)
        provider.queue(Answer(status=500))  # answered first, once each
        openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
        anthropic.Anthropic(base_url=provider.url, api_key="test")
        ...
        assert (provider.calls, provider.input_tokens, provider.output_tokens) == (1, 100, 10)

A script is an `Answer`, its text alone, or a function from a `Received` to either. A request
that breaks one of `provider_rules` gets a 400, and uses up no answer.
"""

import email.parser
import email.policy
import gzip
import json
import re
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.rig import (
    provider_anthropic,
    provider_aws,
    provider_google,
    provider_openai,
    provider_rules,
)
from tests.rig.provider_prefixes import PromptCache
from tests.rig.provider_script import Answer, Outcome, Received

__all__ = ["Answer", "Provider", "Received"]

ENDPOINTS = [
    (re.compile(pattern), endpoint)
    for module in (provider_openai, provider_anthropic, provider_google, provider_aws)
    for pattern, endpoint in module.ENDPOINTS.items()
]
TOKEN_COUNTERS = {
    provider_openai.input_tokens,
    provider_anthropic.count,
    provider_google.count,
    provider_aws.count,
}
RULES = {
    provider_openai.chat: provider_rules.chat,
    provider_openai.responses: provider_rules.responses,
    provider_anthropic.messages: provider_rules.messages,
    provider_anthropic.on_vertex: provider_rules.messages,
    provider_aws.invoke: provider_rules.messages,
    provider_aws.converse: provider_rules.converse,
}
STREAM_TYPES = {
    "sse": "text/event-stream",
    "named-sse": "text/event-stream",
    "aws": "application/vnd.amazon.eventstream",
    "json-array": "application/json",
}


class Provider:
    def __init__(self, script=None):
        self.script = script or Answer()
        self.requests = []  # everything that arrived, billed or not
        self.billed = []  # a Turn for each call that was billed
        self._queued = deque()
        self._prompt_cache = PromptCache()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self._server.connections = set()
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def env(self):
        """Variables that point the SDKs here, and nowhere else."""
        return {
            "OPENAI_BASE_URL": self.url + "/v1",
            "OPENAI_API_KEY": "test",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "test",
        }

    @property
    def calls(self):
        return len(self.billed)

    @property
    def input_tokens(self):
        return sum(turn.input_tokens for turn in self.billed)

    @property
    def output_tokens(self):
        return sum(turn.output_tokens for turn in self.billed)

    def queue(self, *answers):
        """Answer the next requests with these, before going back to the script."""
        self._queued.extend(answers)

    def _respond(self, request):
        self.requests.append(request)
        endpoint = next((found for path, found in ENDPOINTS if path.search(request.path)), None)
        if request.method != "POST" or endpoint is None:
            return self._respond_elsewhere(request)
        if endpoint in RULES and (fault := next(RULES[endpoint](request.body, self.billed), None)):
            return Answer(status=400), _error(400, fault)
        answer = Answer() if endpoint in TOKEN_COUNTERS else self._next_answer(request)
        if answer.status != 200:
            return answer, _error(answer.status, f"The provider answered {answer.status}.")
        if endpoint is provider_openai.chat and request.body.get("cache_control"):
            answer = self._prompt_cache.use(request.body, answer)
        outcome = endpoint(request, answer)
        if outcome.turn:
            self.billed.append(outcome.turn)
        return answer, outcome

    def _respond_elsewhere(self, request):
        """A stored response by its id; anything else gets a queued answer, or an empty list."""
        stored = re.search(r"/responses/resp_(\w+)", request.path)
        for turn in self.billed if stored else ():
            if turn.id == stored[1] and "stream=true" in request.query:
                events = provider_openai.events_of(turn)
                return Answer(), Outcome(events=events, framing="named-sse")
            if turn.id == stored[1]:
                return Answer(), Outcome(body=provider_openai.response_of(turn))
        with self._lock:
            answer = self._queued.popleft() if self._queued else Answer()
        return answer, Outcome(body={"object": "list", "data": []})

    def _next_answer(self, request):
        with self._lock:
            answer = self._queued.popleft() if self._queued else self.script
        if callable(answer):
            answer = answer(request)
        return Answer(answer) if isinstance(answer, str) else answer


def _error(status, message):
    error = {"type": "api_error", "code": status, "message": message, "status": "ERROR"}
    body = {"type": "error", "error": error, "message": message}
    return Outcome(body=body, headers={"retry-after-ms": "1"})


def _frame(framing, event, first, last):
    if framing == "aws":
        return provider_aws.frame(event)
    data = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
    if framing == "json-array":
        return f"{'[' if first else ','}{data}{']' if last else ''}".encode()
    name = f"event: {event['type']}\n" if framing == "named-sse" else ""
    return f"{name}data: {data}\n\n".encode()


def _fields(content_type, raw):
    if content_type.startswith("multipart/"):
        parser = email.parser.BytesParser(policy=email.policy.HTTP)
        form = parser.parsebytes(f"content-type: {content_type}\r\n\r\n".encode() + raw)
        return {
            part.get_param("name", header="content-disposition"): part.get_content()
            for part in form.iter_parts()
            if not part.get_filename()
        }
    try:
        return json.loads(raw)
    except ValueError:
        return {}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def respond(self):
        raw = self._read_body()
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = _fields(headers.get("content-type", ""), raw)
        request = Received(self.command, unquote(path), query, headers, raw, body)
        answer, outcome = self.server.provider._respond(request)
        if answer.delay:
            time.sleep(answer.delay)
        if answer.wait_for:
            answer.wait_for.wait(60)
        if answer.drop_after == 0:
            self.close_connection = True
        elif answer.json is None and (events := answer.events or outcome.events):
            self._send_stream(answer, outcome, events)
        else:
            self._send_whole(answer, outcome)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def _read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _head(self, answer, headers):
        lines = [f"{name}: {value}\r\n" for name, value in (headers | answer.headers).items()]
        return f"HTTP/1.1 {answer.status} Status\r\n{''.join(lines)}\r\n".encode()

    def _send_whole(self, answer, outcome):
        body = outcome.body if answer.json is None else answer.json
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json"} | outcome.headers
        if answer.gzip:
            content = gzip.compress(content)
            headers["content-encoding"] = "gzip"
        headers["content-length"] = len(content)
        if answer.drop_after:
            content = content[: len(content) // 2]
            self.close_connection = True
        self.wfile.write(self._head(answer, headers) + content)

    def _send_stream(self, answer, outcome, events):
        frames = [
            _frame(outcome.framing, event, number == 0, number == len(events) - 1)
            for number, event in enumerate(events)
        ]
        headers = {"content-type": STREAM_TYPES[outcome.framing], "transfer-encoding": "chunked"}
        if answer.gzip:
            frames = [gzip.compress(b"".join(frames))]
            headers["content-encoding"] = "gzip"
        self.wfile.write(self._head(answer, headers | outcome.headers))
        for number, frame in enumerate(frames):
            if number == answer.drop_after:
                self.close_connection = True
                return
            if answer.before_event:
                answer.before_event(number)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
        self.wfile.write(b"0\r\n\r\n")
