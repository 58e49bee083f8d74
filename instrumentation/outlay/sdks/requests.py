"""requests, for google-genai over mutual TLS and for programs that call a model with it."""

import re
from typing import Any

from outlay.calls.attempt import Attempt, Form, host_and_path, read_upload
from outlay.calls.guard import guard
from outlay.calls.origin import Origin, origin_of
from outlay.calls.tap import Tap
from outlay.patching import part, patch
from outlay.sdks import urllib3
from outlay.waiting import BLOCKING, run_blocking

FORM_FIELD = re.compile(rb'form-data; name="([^"]*)"\r\n\r\n(.*?)\r\n--', re.DOTALL)


def install(requests: Any) -> None:
    patch(part(requests.adapters, "HTTPAdapter"), "send", _send, ("request",))


def _send(wrapped: Any, adapter: Any, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs.pop("request")

    def send(request: Any) -> Any:
        return wrapped(request, *args[1:], **kwargs)

    host, path = host_and_path(request.url)
    if origin := origin_of(request.method, host, path):
        return run_blocking(guard(RequestsAttempt(origin, host, path, request, send)))
    return send(request)


class RequestsAttempt(Attempt):
    mode = BLOCKING

    def __init__(self, origin: Origin, host: str, path: str, request: Any, send: Any) -> None:
        self.origin, self.host, self.path = origin, host, path
        self.method, self.url, self.headers = request.method, request.url, request.headers
        self._request, self._send = request, send

    async def content(self) -> bytes | Form:
        request = self._request
        content = read_upload(request.body)
        if not isinstance(request.body, str | bytes | None):
            _set_body(request, content)
        if not str(self.headers.get("content-type")).startswith("multipart/"):
            return content
        fields = FORM_FIELD.findall(content)
        texts = {name.decode("latin-1"): text.decode(errors="replace") for name, text in fields}
        return Form(texts, len(content), content.count(b'"; filename="'))

    async def send(self) -> Any:
        return self._send(self._request)

    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        request = self._request.copy()
        request.url = url or request.url
        _set_body(request, content)
        return self._send(request)

    def never_connected(self, error: BaseException) -> bool:
        return urllib3.never_connected(error)

    async def read(self, response: Any) -> bytes:
        content: bytes = response.content
        return content

    async def watch(self, response: Any, tap: Tap) -> None:
        response.raw = urllib3.TappedResponse(response.raw, tap)


def _set_body(request: Any, content: bytes) -> None:
    request.body, request._body_position = content, None
    request.headers.pop("transfer-encoding", None)
    request.headers["content-length"] = str(len(content))
