"""urllib3, which carries whatever is sent with requests."""

import re
from contextvars import ContextVar
from typing import Any

from outlay.calls.attempt import Attempt, Form, host_and_path, read_upload
from outlay.calls.guard import guard
from outlay.calls.tap import Tap
from outlay.hooks.http.sending import Origin, origin_of
from outlay.hooks.http.urllib3_response import TappedResponse, never_connected
from outlay.hooks.patching import part, patch
from outlay.modes import BLOCKING, run_blocking

PARAMETERS = (
    *("method", "url", "body", "headers", "retries", "redirect", "assert_same_host"),
    *("timeout", "pool_timeout", "release_conn", "chunked", "body_pos"),
)
FORM_FIELD = re.compile(rb'form-data; name="([^"]*)"\r\n\r\n(.*?)\r\n--', re.DOTALL)

_under_way: ContextVar[tuple[Any, str] | None] = ContextVar("outlay_urlopen", default=None)


class _Retry(BaseException):
    """`urlopen` retries by calling itself. This unwinds it, so that each attempt reserves."""

    def __init__(self, retries: Any) -> None:
        self.retries, self.last = retries, retries.history[-1]


def install(connection_pool: Any) -> None:
    patch(part(connection_pool, "HTTPConnectionPool"), "urlopen", _urlopen, PARAMETERS)


def _urlopen(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    options = dict(zip(PARAMETERS, args, strict=False), **kwargs)
    target = options["url"]
    if _under_way.get() == (pool, target):
        raise _Retry(options["retries"])
    port = "" if pool.port in (None, 80, 443) else f":{pool.port}"
    # Through a proxy, the target is a whole URL.
    host, path = host_and_path(f"//{pool.host}{port}{target}" if target[:1] == "/" else target)
    origin = origin_of(options["method"].upper(), host, path)
    if origin is None:
        return wrapped(*args, **kwargs)

    def send(options: dict[str, Any]) -> Any:
        token = _under_way.set((pool, target))
        try:
            return wrapped(**options)
        finally:
            _under_way.reset(token)

    options["headers"] = options.get("headers") or pool.headers
    while True:
        try:
            return run_blocking(guard(Urllib3Attempt(origin, host, path, options, send)))
        except _Retry as retry:
            options["retries"] = retry.retries


class Urllib3Attempt(Attempt):
    mode = BLOCKING

    def __init__(self, origin: Origin, host: str, path: str, options: Any, send: Any) -> None:
        self.origin, self.host, self.path = origin, host, path
        self.method, self.url = options["method"].upper(), options["url"]
        self.headers = {name.lower(): value for name, value in options["headers"].items()}
        self._options, self._send = options, send

    async def content(self) -> bytes | Form:
        body = self._options.get("body")
        content = read_upload(body)
        if not isinstance(body, str | bytes | None):
            self._options["body"] = content
        if not str(self.headers.get("content-type")).startswith("multipart/"):
            return content
        fields = FORM_FIELD.findall(content)
        texts = {name.decode("latin-1"): text.decode(errors="replace") for name, text in fields}
        return Form(texts, len(content), content.count(b'"; filename="'))

    async def send(self) -> Any:
        return self._send(self._options | {"headers": self._as_spelt(self.headers)})

    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        headers = self._as_spelt({**self.headers, "content-length": str(len(content))})
        changes = {"body": content, "url": url or self.url, "headers": headers}
        return self._send(self._options | changes)

    def _as_spelt(self, headers: Any) -> dict[str, str]:
        names = self._options["headers"]
        return {name: headers[name.lower()] for name in names if name.lower() in headers}

    def never_connected(self, error: BaseException) -> bool:
        return never_connected(error.last.error if isinstance(error, _Retry) else error)

    def status_in(self, error: BaseException) -> int | None:
        if isinstance(error, _Retry):
            return error.last.status  # type: ignore[no-any-return]
        last = re.fullmatch(r"too many (\d+) error responses", str(getattr(error, "reason", "")))
        return int(last[1]) if last else None

    def head(self, response: Any) -> Any:
        return response.status, response.headers

    async def read(self, response: Any) -> bytes:
        content: bytes = response.data
        return content

    async def watch(self, response: Any, tap: Tap) -> Any:
        if self._options.get("preload_content", True):
            response._body = await tap.read_all(response.data)
            return response
        return TappedResponse(response, tap)
