"""What the guard needs to know about a wire format. Nothing here does any I/O."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from outlay.billing import Demand, Usage

Json = dict[str, Any]


@dataclass(slots=True)
class Request:
    """One HTTP attempt, as the provider will see it."""

    provider: str  # openai, azure, anthropic, google or aws
    method: str
    host: str
    path: str  # percent-decoded, without the query
    body: Json  # the JSON body or the form's fields; shared with the caller, so never changed
    headers: Mapping[str, str] = field(default_factory=dict)
    size: int = 0  # bytes in the encoded body


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks the client to make."""

    id: str
    name: str


class Reply(ABC):
    """Reads one reply, whole or as a stream of events."""

    # An event whose bytes hold none of these need not be parsed. Empty: parse them all.
    markers: tuple[bytes, ...] = ()
    # Further markers, for when tool calls matter.
    tool_markers: tuple[bytes, ...] = ()

    usage: Usage | None = None  # set only once it is final
    id: str | None = None
    finish_reasons: tuple[str, ...] = ()
    hit_output_limit = False
    deferred = False  # the work goes on at the provider; a later reply with this id has the usage

    @abstractmethod
    def read(self, body: Json) -> list[ToolCall]:
        """Take in a whole reply, and return the tool calls that it asks for."""

    def read_event(self, event: Json) -> list[ToolCall]:
        """Take in one event, and return the tool calls that begin in it."""
        return self.read(event)

    def hides(self, event: Json) -> bool:
        """Whether the event exists only because `Format.prepare` asked for it."""
        return False


class Format(ABC):
    """A kind of billable request. Methods that rewrite a body return a copy."""

    operation: str  # gen_ai.operation.name

    @abstractmethod
    def demand(self, request: Request) -> Demand: ...

    @abstractmethod
    def reply(self, request: Request) -> Reply: ...

    def prepare(self, request: Request) -> Json:
        """The body to send so that usage is reported: `request.body` itself if it will do."""
        return request.body

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        """Needed by formats whose demand can have a `lowest_output_limit`."""
        raise NotImplementedError

    def offered_tools(self, body: Json) -> list[str]:
        """Names of the tools that the client would run."""
        return []

    def with_note(self, body: Json, note: str) -> Json:
        """Add text for the model after all else, leaving the cached prefix as it is."""
        return body

    def count_request(self, request: Request) -> tuple[str, Json] | None:
        """Path and body for the provider's free token counter, if it can count this request."""
        return None

    def read_count(self, body: Json) -> int:
        """A bound on the input, from the answer to `count_request`."""
        raise NotImplementedError
