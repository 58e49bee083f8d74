"""What the guard needs from an HTTP library."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from outlay.formats.base import Json
from outlay.hooks.http.sending import Origin
from outlay.modes import Mode

if TYPE_CHECKING:
    from outlay.calls.tap import Tap


class Form(NamedTuple):
    """A multipart body: its fields without the files, and its size with them."""

    fields: Json
    size: int
    files: int | None = None


class Attempt(ABC):
    """One HTTP request that is about to be sent."""

    mode: Mode
    origin: Origin
    method: str
    url: Any
    host: str  # with the port, if there is one
    path: str  # percent-decoded
    headers: MutableMapping[str, str]

    @abstractmethod
    async def content(self) -> bytes | Form: ...

    @abstractmethod
    async def send(self) -> Any:
        """Send the request as it is, and return the library's response."""

    @abstractmethod
    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        """Send a copy with another body, signed again if need be."""

    @abstractmethod
    def never_connected(self, error: BaseException) -> bool: ...

    @abstractmethod
    async def read(self, response: Any) -> bytes: ...

    @abstractmethod
    async def watch(self, response: Any, tap: "Tap") -> Any:
        """The response, with a body that passes through the tap as the caller reads it."""

    def head(self, response: Any) -> tuple[int, Mapping[str, str]]:
        return response.status_code, response.headers

    def status_in(self, error: BaseException) -> int | None:
        """For a library that can raise in place of returning an error response."""
        return None

    def is_signed(self) -> bool:
        """Whether AWS's signature, which covers the body, is on the request."""
        return "AWS4-" in str(self.headers.get("authorization"))[:8]

    def can_rewrite(self) -> bool:
        return self.origin.sign is not None or not self.is_signed()

    def url_for(self, path: str) -> str:
        """The URL of a neighbouring endpoint that answers in plain JSON."""
        url = urlsplit(str(self.url))
        # The part that they share stays encoded as it was: a model's name may hold a slash.
        encoded_parent = url.path.rpartition("/")[0]
        parent = unquote(encoded_parent)
        if path.startswith(parent):
            path = encoded_parent + quote(path.removeprefix(parent), safe="/:@")
        query = "&".join(pair for pair in url.query.split("&") if pair != "alt=sse")
        return url._replace(path=path, query=query).geturl()


def host_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.netloc.rpartition("@")[2].lower(), unquote(parts.path)


def read_upload(body: Any) -> bytes:
    """A body given as text, bytes, a file or an iterator. The last two are used up."""
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, bytes | bytearray | memoryview | None):
        return bytes(body or b"")
    return b"".join(map(read_upload, body))
