"""What the stand-in provider receives, what it is told to answer, and what it then bills."""

import json
import uuid
from dataclasses import dataclass, field


@dataclass
class Received:
    """A request as it arrived. Header names are in lower case."""

    method: str
    path: str
    query: str
    headers: dict
    raw: bytes
    body: dict


@dataclass
class Answer:
    """How to answer one request. Counts left out are worked out from the text."""

    text: str = "Hello there."
    tool_calls: list = field(default_factory=list)  # of (name, arguments)
    thinking: str | None = None  # Anthropic puts it first, signed over all that came before
    input_tokens: int | None = None
    output_tokens: int | None = None  # per candidate; the request's output limit cuts it
    usage: dict = field(default_factory=dict)  # further fields of the reply's usage, as sent
    report_usage: bool = True
    delay: float = 0  # seconds before the reply
    wait_for: object = None  # a threading.Event that holds the reply back
    status: int = 200  # any other is an error, and bills nothing
    headers: dict = field(default_factory=dict)
    chunks: int | None = None  # pieces of text in a stream; by default one a word
    before_event: object = None  # called with each event's number before it is sent
    drop_after: int | None = None  # close the connection after this many events; 0: no reply
    gzip: bool = False
    json: dict | None = None  # send this body in place of the usual one
    events: list | None = None  # send these events in place of the usual ones


@dataclass
class Turn:
    """An answer fitted to its request."""

    id: str
    model: str
    pieces: list
    tool_calls: list  # of (id, name, arguments)
    candidates: int
    input_tokens: int
    output_tokens: int  # of all candidates
    cut: bool
    answer: Answer

    @property
    def text(self):
        return "".join(self.pieces)

    def usage(self, key, counts):
        """The reply's usage under its key, unless the answer leaves it out."""
        return {key: counts | self.answer.usage} if self.answer.report_usage else {}


def count_tokens(value):
    """A token for every four bytes of text, wherever it is."""
    if isinstance(value, str):
        return -(-len(value.encode(errors="replace")) // 4)
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "model"]
    return sum(map(count_tokens, value)) if isinstance(value, list) else 0


def take_turn(request, answer, *, model=None, limit=None, candidates=None):
    if answer.chunks is None:
        first, *rest = answer.text.split(" ")
        pieces = [first, *(" " + word for word in rest)] if answer.text else []
    else:
        pieces = [answer.text] * answer.chunks
    wanted = answer.output_tokens
    if wanted is None:
        wanted = len(pieces) + count_tokens([json.dumps(call) for call in answer.tool_calls])
    cut = limit is not None and wanted > limit
    input_tokens = answer.input_tokens
    return Turn(
        id=uuid.uuid4().hex,
        model=model or request.body.get("model", ""),
        pieces=pieces[:limit] if cut else pieces,
        tool_calls=[
            (f"call_{uuid.uuid4().hex[:12]}", name, arguments)
            for name, arguments in ([] if cut else answer.tool_calls)
        ],
        candidates=candidates or 1,
        input_tokens=count_tokens(request.body) if input_tokens is None else input_tokens,
        output_tokens=(limit if cut else wanted) * (candidates or 1),
        cut=cut,
        answer=answer,
    )


@dataclass
class Outcome:
    """What an endpoint sends: a JSON body, bytes, or events. It bills `turn`, if there is one."""

    turn: Turn | None = None
    body: dict | bytes | None = None
    events: list | None = None
    framing: str = "sse"  # sse, named-sse, aws or json-array
    headers: dict = field(default_factory=dict)
