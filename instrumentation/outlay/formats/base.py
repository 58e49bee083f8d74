"""What each provider's folder defines: a `Provider`, and for each API a `Format` and a `Reply`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from outlay.billing import Demand, Usage
from outlay.formats.bounds.meter import Meter
from outlay.formats.bounds.prompts import Prompt
from outlay.formats.fields import Json as Json
from outlay.formats.fields import label, limit, obj
from outlay.formats.memory import Memory
from outlay.formats.tool_calls import Sightings
from outlay.formats.tool_calls import ToolCall as ToolCall

# In a list of offered tools, this stands for any that the provider keeps and the request omits.
UNLISTED_TOOLS = "*"

# JSON may spell any letter as an escape, which would hide it from every other marker.
ESCAPE_MARKER = b"\\u00"

# What reading a body of the wrong shape can raise.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

_OTHER_WORK = frozenset({"units", "others"})  # what a usage can bill besides its own tokens
_PROMPT_FIELDS = frozenset(
    {"messages", "input", "prompt", "contents", "content", "requests"}
    | {"previous_response_id", "previous_interaction_id"}
)


@dataclass(frozen=True)
class Provider:
    """A provider's hosts, and every endpoint of its SDK that takes a POST.

    Paths are separated by white space. A path is matched by its end, since a base URL can put
    anything before it. `*` stands for one segment, and `**` for any number.
    """

    name: str  # as the sidecar knows it
    otel_name: str
    hosts: str  # a regular expression, without the port
    metered: dict[str, str]  # paths, by the format that bounds them, as "folder.module:Class"
    unbounded: dict[str, str]  # paths with no worst case, by what a refusal calls the feature
    free: str  # paths that cost nothing; a path that is listed nowhere has no worst case
    never_billed: tuple[str, ...] = ()  # the ends of free paths that `metered` would match
    # If the provider shares another's endpoints, what sets its paths apart on an unknown host.
    path_marker: str = ""
    background: str = ""  # the path under which a background call is fetched by its id
    # Given a WebSocket's host, path, model and headers, its kind if it is this provider's.
    socket_kind: Callable[[str, str, str, Mapping[str, str]], str | None] | None = None
    socket_format: str = "base:Unbounded"  # or a subclass that can read usage from the socket


@dataclass(slots=True)
class Request:
    """One HTTP attempt, as the caller made it. Give the same one to each method of its format."""

    provider: str  # the name of a `Provider`
    method: str
    host: str
    path: str  # percent-decoded, without the query
    body: Json  # the JSON body or the form's fields; shared with the caller, so never changed
    memory: Memory  # what the caller remembers of its earlier calls
    headers: Mapping[str, str] = field(default_factory=dict)  # by lower-case name
    size: int = 0  # bytes in the encoded body
    files: int | None = None  # how many files the form uploads
    query: str = ""  # the part of the URL after the question mark
    # `Format.demand` sets these two, for the reply and for the methods that rewrite the body.
    model: str = ""
    prompt: Prompt | None = None

    def start_prompt(
        self, meter: Meter, items: list[Any], continues: str = "", variant: str | None = None
    ) -> Prompt:
        """`variant` is any setting, besides the model, that changes how content becomes tokens."""
        model_key = (type(meter).__name__, self.host, self.model, variant)
        self.prompt = Prompt(self.memory, meter, model_key, items, continues)
        return self.prompt

    @property
    def cache_ttl(self) -> str | None:
        """The cache lifetime that it asks for."""
        return self.prompt.cache_ttl if self.prompt else None


class Reply:
    """Reads one reply, whole or as a stream of events. This base class finds no usage."""

    # An event is parsed only if its bytes contain one of these. With none, every event is parsed.
    markers: tuple[bytes, ...] = ()
    # These are added to the markers when the caller checks tool calls.
    tool_markers: tuple[bytes, ...] = ()

    may_be_free = False  # whether to trust usage that is all zeros

    usage: Usage | None = None  # set only once it is final
    id: str | None = None
    model: str | None = None
    finish_reasons: tuple[str, ...] = ()
    hit_output_limit = False
    deferred = False  # the work goes on at the provider; a later reply with this id has the usage

    def __init__(self, request: Request) -> None:
        self.request = request
        self._sightings = Sightings()

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """Take in the headers of a successful reply, before its body."""

    def read(self, body: Any) -> list[ToolCall]:
        """Take in a whole reply, and return every tool call that it asks for."""
        return self._read_safely(self._read, body)

    def read_event(self, event: Any) -> list[ToolCall]:
        """Take in one event, and return the tool calls that no earlier event has shown."""
        return self._read_safely(self._read_event, event)

    def hides(self, event: Any) -> bool:
        """Whether the event exists only because `Format.prepare` asked for it."""
        return False

    def has_text(self, event: Json) -> bool:
        """Whether an event that reports hitting the output limit also has the last of the text."""
        return False

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        """Read a whole reply. Add to `calls` first, since reading malformed usage raises."""

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        self._read(event, calls)

    def _read_safely(
        self, read: Callable[[Json, list[ToolCall]], None], body: Any
    ) -> list[ToolCall]:
        calls: list[ToolCall] = []
        try:
            read(body, calls)
        except MALFORMED:
            self.usage = None
        return calls

    def _place(self, number: Any) -> str | None:
        """What tells an event from its repeat, since a background stream can be fetched again."""
        return str(number) if number is not None and self.request.body.get("background") else None

    def _identify(self, reply_id: Any, model: Any) -> None:
        self.id = label(reply_id) or self.id
        self.model = label(model) or self.model

    def _finish(self, reason: Any, reason_for_limit: str) -> None:
        if reason := label(reason):
            self.finish_reasons += (reason,)
            self.hit_output_limit |= reason == reason_for_limit

    def _bill(self, usage: Usage, is_stored: bool = False) -> None:
        """Accept the final usage, and remember it to bound the requests that extend this one.

        `is_stored` says that the provider keeps the conversation under this reply's id.
        """
        used = usage["input_tokens"] or usage["output_tokens"] or usage.keys() & _OTHER_WORK
        if not (used or self.may_be_free):
            self.usage = None  # hosts that do not count send zeros
            return
        if self.model:
            usage.setdefault("model", self.model)
        self.usage = usage
        if prompt := self.request.prompt:
            prompt.remember(usage["input_tokens"])
            if is_stored and self.id:
                prompt.remember_reply(self.id, usage["input_tokens"], usage["output_tokens"])


class Format(ABC):
    """A kind of billable request. Methods that rewrite a body return a copy."""

    operation: str  # gen_ai.operation.name
    reply_type: type[Reply] = Reply
    limit_field: str  # the field that holds the output limit, if it is at the top of the body
    count_field: str  # the field that holds the token counter's answer, if there is a counter

    def demand(self, request: Request) -> Demand:
        """The most that the request can use. A malformed request has no worst case."""
        demand: Demand = {
            "provider": request.provider,
            "host": label(request.host),
            "model": "",
            "input_tokens": 0,
        }
        try:
            demand["model"] = request.model = label(self.model(request))
            if request.size > len("{}") and not (request.body or request.files):
                raise ValueError("not JSON")
            self._bound(request, demand)
        except MALFORMED:
            demand["unbounded"] = "a request body that does not have the shape its API documents"
        return demand

    @abstractmethod
    def _bound(self, request: Request, demand: Demand) -> None:
        """Fill in the most that the request can use."""

    def model(self, request: Request) -> str:
        return label(obj(request.body).get("model"))

    def is_model_call(self, request: Request) -> bool:
        """Whether a request to an unknown host is a model call, beyond having the path of one."""
        return bool(self.model(request)) and not _PROMPT_FIELDS.isdisjoint(request.body)

    def reply(self, request: Request) -> Reply:
        return self.reply_type(request)

    def prepare(self, request: Request) -> Json:
        """The body to send so that usage is reported: `request.body` itself if it will do."""
        return request.body

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        """Lower the output limit. This is called only if the demand has `lowest_output_limit`."""
        return {**body, self.limit_field: tokens}

    def offered_tools(self, request: Request) -> list[str]:
        """Names of the tools that the client would run."""
        return []

    def forced_tool(self, request: Request) -> str | None:
        """The client's tool that the model must call, if the request leaves it no other choice."""
        try:
            (name,) = map(label, self._forced_choices(request))
            offered = self.offered_tools(request)
        except MALFORMED:
            return None
        is_offered = name in offered or UNLISTED_TOOLS in offered
        return name if is_offered and name not in ("", UNLISTED_TOOLS) else None

    def _forced_choices(self, request: Request) -> list[Any]:
        """If the model must call a tool, the name of each that it may pick, hosted ones too."""
        return []

    def count_request(self, request: Request) -> tuple[str, Json] | None:
        """Path and body for the provider's free token counter, if it can count this request."""
        if request.prompt is None or not request.prompt.is_exact:
            return None
        return self._count_request(request)

    def _count_request(self, request: Request) -> tuple[str, Json] | None:
        return None

    def read_count(self, body: Any, request: Request) -> int | None:
        """A bound on the input, from the answer to `count_request`."""
        tokens = self._read_count(body, request) if isinstance(body, dict) else None
        # Providers say that their counts are estimates, so add a margin.
        return tokens + tokens // 100 + 32 if tokens else None

    def _read_count(self, body: Json, request: Request) -> int | None:
        return limit(body.get(self.count_field))


class Unbounded(Format):
    """A request that starts work of unknown size. Its reply does not say what that will cost."""

    operation = "invoke"

    def __init__(self, feature: str) -> None:
        self._feature = label(feature)

    def _bound(self, request: Request, demand: Demand) -> None:
        demand["unbounded"] = self._feature


def hosted_tool(name: Any, advice: str = "it takes no use limit") -> str:
    """How a demand names a provider-run tool that leaves it with no worst case."""
    return f"the hosted tool {label(name)[:64]} ({advice})"
