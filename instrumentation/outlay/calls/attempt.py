"""One HTTP request, as the guard needs to see it. Each HTTP library has a subclass."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from outlay.calls.call import Call
from outlay.calls.replies import ReplyReader
from outlay.errors import OutlayError
from outlay.formats.base import Json
from outlay.modes import Mode

# The names of Outlay's baggage members begin with this.
BAGGAGE_PREFIX = "outlay"


def encode_json(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


@dataclass(slots=True)
class Sender:
    """What is known of a request beyond its bytes."""

    provider: str
    is_sdk: bool = True  # every request of a provider's SDK is meant for the provider
    body: Json | None = None  # what the SDK encoded, which saves parsing it again
    encode: Callable[[Json], bytes] = encode_json
    sign: Callable[[Any], Any] | None = None  # signs a rewritten request
    is_rewritten: bool = False  # the bytes are no longer those of `body`


class Form(NamedTuple):
    """A multipart body: its fields without the files, and its size with them."""

    fields: Json
    size: int
    files: int | None = None


class Attempt(ABC):
    """One HTTP request that is about to be sent."""

    mode: Mode
    sender: Sender
    method: str
    url: Any
    host: str  # with the port, if there is one
    path: str  # percent-decoded
    headers: MutableMapping[str, str]

    call: Call | None = None  # set by the guard while the request is being sent
    was_transmitted = False  # set by a hook that can see the library send it more than once
    # Set if the library sent the request again by itself, and each repeat was guarded anew.
    was_repeated = False

    @abstractmethod
    async def content(self) -> bytes | Form: ...

    @abstractmethod
    async def send(self) -> Any:
        """Send the request as it is, and return the library's response."""

    @abstractmethod
    async def send_instead(self, content: bytes, url: str | None = None) -> Any:
        """Send a copy with another body, signed again if need be."""

    @abstractmethod
    def never_connected(self, error: BaseException) -> bool:
        """Whether the error shows that the request cannot have reached the provider."""

    @abstractmethod
    async def read(self, response: Any) -> bytes: ...

    @abstractmethod
    async def watch(self, response: Any, reader: ReplyReader) -> Any:
        """The response, with a body that passes through the reader as the program reads it."""

    async def peek(self, response: Any) -> tuple[Any, bytes]:
        """A response that the program can still read, and its body."""
        return response, await self.read(response)

    def while_sending(self, send: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """Encloses the sending of a request that is known to be for a provider."""
        return send()

    def to_raise(self, refusal: OutlayError) -> BaseException:
        """The exception that gets this refusal through to the program."""
        return refusal

    def query(self) -> str:
        return str(self.url).partition("?")[2]

    def head(self, response: Any) -> tuple[int, Mapping[str, str]]:
        return response.status_code, response.headers

    def status_in(self, error: BaseException) -> int | None:
        """For a library that can raise in place of returning an error response."""
        return None

    def is_signed(self) -> bool:
        """Whether AWS's signature, which covers the body, is on the request."""
        return "AWS4-" in str(self.headers.get("authorization"))[:8]

    def can_rewrite(self) -> bool:
        return self.sender.sign is not None or not self.is_signed()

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


def strip_baggage(headers: MutableMapping[str, Any]) -> None:
    """Keep Outlay's baggage members from a provider. An instrumentor may have added them."""
    header = headers["baggage"] if "baggage" in headers else None  # noqa: SIM401 - `get` is slow
    if not isinstance(header, str) or BAGGAGE_PREFIX not in header:
        return
    kept = [each for each in header.split(",") if not each.lstrip().startswith(BAGGAGE_PREFIX)]
    if kept:
        headers["baggage"] = ",".join(kept).lstrip()
    else:
        del headers["baggage"]


def read_upload(body: Any) -> bytes:
    """A body given as text, bytes, a file or an iterator. The last two are used up."""
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, bytes | bytearray | memoryview | None):
        return bytes(body or b"")
    return b"".join(map(read_upload, body))
