"""OpenAI's WebSockets. Each is one call with no worst case, which lasts until it closes."""

from outlay.billing import Usage
from outlay.formats.amounts import add_units
from outlay.formats.base import Reply, Request, ToolCall, Unbounded
from outlay.formats.fields import Json, count, label, obj
from outlay.formats.openai.common import read_usage

MAX_RESPONSES = 1024  # past this many, the socket's usage is unknown


class SocketReply(Reply):
    """Adds up the responses on a socket. The usage is known only while none is under way."""

    markers = (b'"response":', b"input_audio_transcription")

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._under_way: set[str] = set()
        self._finished: list[Usage] = []

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        kind, response = label(body.get("type")), obj(body.get("response"))
        if "input_audio_transcription" in kind:
            # It is billed at a model that the events do not name, so the usage stays unknown.
            self._under_way.add(kind)
        elif response:
            self._under_way.add(label(response.get("id")))
            if response.get("usage") and len(self._finished) < MAX_RESPONSES:
                self._finished.append(_response_usage(response))
                self._under_way.remove(label(response.get("id")))
        else:
            return
        self.usage = None
        if not self._under_way:
            self.usage = {"input_tokens": 0, "output_tokens": 0, "others": self._finished.copy()}


class Socket(Unbounded):
    reply_type = SocketReply


def _response_usage(response: Json) -> Usage:
    # Realtime spells `input_token_details` without the plural that Responses has.
    report = {name.replace("token_d", "tokens_d"): v for name, v in response["usage"].items()}
    usage = read_usage(report, "input_tokens", "output_tokens", cache_ttl=None)
    cached = obj(obj(report.get("input_tokens_details")).get("cached_tokens_details"))
    add_units(usage, {"cache_audio_read_tokens": count(cached.get("audio_tokens"))})
    if model := label(response.get("model")):
        usage["model"] = model
    return usage
