"""Speech and transcription. The older models bill characters and seconds, the newer tokens."""

import math
from collections.abc import Mapping

from outlay.billing import ANY_SHARE, Demand
from outlay.formats.base import Reply, Request, ToolCall
from outlay.formats.fields import Json, add_units, count, obj, repeats, stated, tokens_used
from outlay.formats.meter import text_bytes
from outlay.formats.openai_common import OpenAIFormat

SPEECH_TOKENS_PER_BYTE = 5  # speech takes about 21 tokens a second, and 15 bytes of English
SLOWEST_SPEED = 0.25
LARGEST_UPLOAD_BYTES = 25 << 20
BYTES_PER_SECOND = 750  # Opus at 6 kbit/s, the leanest encoding of speech
SHORTEST_BILL_SECONDS = 10
# A model that bills tokens hears a long recording in pieces, and writes a limited text for each.
PIECE_SECONDS = 300
PIECE_OUTPUT_TOKENS = 2_000
AUDIO_TOKENS_PER_SECOND = 20


class SpeechReply(Reply):
    markers = (b"speech.audio.done",)

    def read_headers(self, headers: Mapping[str, str]) -> None:
        text = self.request.body.get("input")
        if isinstance(text, str) and not _bills_tokens(Speech().model(self.request)):
            self._bill({**tokens_used(0, 0), "units": {"input_characters": len(text)}})

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        if report := body.get("usage"):
            usage = tokens_used(stated(report, "input_tokens"), stated(report, "output_tokens"))
            add_units(usage, {"output_audio_tokens": usage["output_tokens"]})
            self._bill(usage)


class Speech(OpenAIFormat):
    operation = "generate_content"
    reply_type = SpeechReply

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        text = body.get("input") or ""
        add_units(demand, {"input_characters": len(text)})
        demand["output_limit"] = 0
        if _bills_tokens(demand["model"]):
            spoken = text_bytes(text)
            speed = min(max(float(body.get("speed") or 1), SLOWEST_SPEED), 1)
            demand["input_tokens"] = 64 + spoken + text_bytes(body.get("instructions") or "")
            demand["output_limit"] = 256 + math.ceil(spoken * SPEECH_TOKENS_PER_BYTE / speed)
            add_units(demand, {"output_audio_tokens": ANY_SHARE})


class TranscriptionReply(Reply):
    markers = (b"transcript.text.done",)

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        report = obj(body.get("usage"))
        if "input_tokens" in report:
            usage = tokens_used(stated(report, "input_tokens"), stated(report, "output_tokens"))
            heard = obj(report.get("input_token_details")).get("audio_tokens")
            audio = usage["input_tokens"] if heard is None else count(heard)
            add_units(usage, {"input_audio_tokens": audio})
            self._bill(usage)
        elif seconds := report.get("seconds") or body.get("duration"):
            usage = tokens_used(0, 0)
            add_units(usage, {"input_audio_seconds": count(math.ceil(float(seconds)))})
            self._bill(usage)


class Transcription(OpenAIFormat):
    operation = "generate_content"
    reply_type = TranscriptionReply

    def is_spoken_in(self, request: Request) -> bool:
        return bool(self.model(request))

    def _bound(self, request: Request, demand: Demand) -> None:
        if request.body.get("url"):
            demand["unbounded"] = "a recording named by URL (upload it instead)"
        seconds = SHORTEST_BILL_SECONDS + (request.size or LARGEST_UPLOAD_BYTES) // BYTES_PER_SECOND
        add_units(demand, {"input_audio_seconds": seconds})
        demand["output_limit"] = 0
        if _bills_tokens(demand["model"]):
            hint = text_bytes(request.body.get("prompt") or "")
            heard = min(seconds, PIECE_SECONDS) * AUDIO_TOKENS_PER_SECOND
            demand["input_tokens"] = 64 + hint + heard
            demand["output_limit"] = PIECE_OUTPUT_TOKENS
            demand["passes"] = repeats(math.ceil(seconds / PIECE_SECONDS))
            add_units(demand, {"input_audio_tokens": ANY_SHARE})


def _bills_tokens(model: str) -> bool:
    return not (model.startswith("tts") or "whisper" in model)
