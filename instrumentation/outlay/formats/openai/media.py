"""Images, speech and transcription.

The older models bill by the image, the character or the second, and the newer ones by the token.
"""

import math
from collections.abc import Mapping

from outlay.billing import ANY_SHARE, Demand, Usage
from outlay.formats.amounts import add_options, add_units, tokens_used
from outlay.formats.base import Reply, Request, ToolCall
from outlay.formats.bounds.meter import text_bytes
from outlay.formats.fields import Json, count, label, limit, listed, obj, repeats
from outlay.formats.openai.common import OpenAIFormat

DEFAULT_IMAGE_MODEL = "dall-e-2"
MAX_INPUT_IMAGES = 17  # with the mask
INPUT_IMAGE_TOKENS = 8_000  # at high fidelity
PARTIAL_IMAGE_TOKENS = 100
DEFAULT_GIF_FRAMES = 9
# The most tokens in one image, by quality: at the fixed sizes of gpt-image-1, and at any size.
FIXED_SIZE_TOKENS = {"low": 1_000, "medium": 2_400, "": 7_000}
ANY_SIZE_TOKENS = {"low": 2_000, "medium": 8_000, "": 32_000}

SPEECH_TOKENS_PER_BYTE = 5  # a second of speech is about 21 tokens, and 15 bytes of English text
SLOWEST_SPEED = 0.25
MAX_UPLOAD_BYTES = 25 << 20
BYTES_PER_SECOND = 750  # Opus at 6 kbit/s, the most compact encoding of speech
MIN_BILLED_SECONDS = 10
# A model that bills tokens transcribes a long recording in pieces, each with an output limit.
PIECE_SECONDS = 300
PIECE_OUTPUT_TOKENS = 2_000
AUDIO_TOKENS_PER_SECOND = 20


class ImagesReply(Reply):
    markers = (b".completed",)

    _streamed: tuple[Usage, ...] = ()

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        self._identify(None, body.get("model"))
        report = obj(body.get("usage"))
        if not report and _bills_image_tokens(self.request.model):
            return
        usage = image_usage(report, len(body["data"]), {**self.request.body, **body})
        if svg := body.get("svg_usage"):
            usage["others"] = [{**_read_tokens(svg), "model": label(svg["model"])}]
        self._bill(usage)

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        if label(event.get("type")).endswith(".completed"):
            self._streamed += (image_usage(event["usage"], 1, event),)
            first, *rest = self._streamed
            if len(self._streamed) >= repeats(self.request.body.get("n")):
                self._bill({**first, "others": rest} if rest else first)


class Images(OpenAIFormat):
    operation = "generate_content"
    reply_type = ImagesReply

    def model(self, request: Request) -> str:
        return super().model(request) or DEFAULT_IMAGE_MODEL

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        inputs = 0
        if not request.path.endswith("/generations"):
            named = len(listed(body.get("images"))) + bool(body.get("mask"))
            inputs = request.files or named or MAX_INPUT_IMAGES
        demand["candidates"] = images = repeats(body.get("n"))
        bound_images(demand, body, images, text_bytes(body.get("prompt") or ""), inputs)


class SpeechReply(Reply):
    markers = (b"speech.audio.done",)

    def read_headers(self, headers: Mapping[str, str]) -> None:
        text = self.request.body.get("input")
        if isinstance(text, str) and not _bills_audio_tokens(self.request.model):
            self._bill({**tokens_used(0, 0), "units": {"input_characters": len(text)}})

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        if report := body.get("usage"):
            usage = _read_tokens(report)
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
        if _bills_audio_tokens(demand["model"]):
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
            usage = _read_tokens(report)
            reported = obj(report.get("input_token_details")).get("audio_tokens")
            audio = usage["input_tokens"] if reported is None else count(reported)
            add_units(usage, {"input_audio_tokens": audio})
            self._bill(usage)
        elif seconds := report.get("seconds") or body.get("duration"):
            usage = tokens_used(0, 0)
            add_units(usage, {"input_audio_seconds": count(math.ceil(float(seconds)))})
            self._bill(usage)


class Transcription(OpenAIFormat):
    operation = "generate_content"
    reply_type = TranscriptionReply

    def is_model_call(self, request: Request) -> bool:
        return bool(self.model(request))

    def _bound(self, request: Request, demand: Demand) -> None:
        if request.body.get("url"):
            demand["unbounded"] = "a recording named by URL (upload it instead)"
        seconds = MIN_BILLED_SECONDS + (request.size or MAX_UPLOAD_BYTES) // BYTES_PER_SECOND
        add_units(demand, {"input_audio_seconds": seconds})
        demand["output_limit"] = 0
        if _bills_audio_tokens(demand["model"]):
            hint = text_bytes(request.body.get("prompt") or "")
            audio = min(seconds, PIECE_SECONDS) * AUDIO_TOKENS_PER_SECOND
            demand["input_tokens"] = 64 + hint + audio
            demand["output_limit"] = PIECE_OUTPUT_TOKENS
            demand["passes"] = repeats(math.ceil(seconds / PIECE_SECONDS))
            add_units(demand, {"input_audio_tokens": ANY_SHARE})


def bound_images(demand: Demand, asked: Json, images: int, prompt_bytes: int, inputs: int) -> None:
    """Bound the making of `images` images from a prompt and `inputs` input images."""
    add_units(demand, {"images": images})
    add_options(demand, size=asked.get("size"), quality=asked.get("quality"))
    demand["output_limit"] = 0
    if not _bills_image_tokens(demand["model"]):
        return
    table = FIXED_SIZE_TOKENS if demand["model"].startswith("gpt-image-1") else ANY_SIZE_TOKENS
    tokens = table.get(label(asked.get("quality")), table[""])
    if asked.get("output_format") == "gif":
        tokens *= min(repeats(asked.get("frame_count") or DEFAULT_GIF_FRAMES), 1_000)
    elif asked.get("output_format") == "svg":
        demand["unbounded"] = "SVG output, which a second model writes with no limit"
    partial = min(limit(asked.get("partial_images")) or 0, 1_000) * PARTIAL_IMAGE_TOKENS
    demand["output_limit"] = tokens + partial
    demand["input_tokens"] = 64 + prompt_bytes + inputs * INPUT_IMAGE_TOKENS
    add_units(demand, {"output_image_tokens": ANY_SHARE})
    add_units(demand, {"input_image_tokens": ANY_SHARE if inputs else 0})


def image_usage(report: Json, images: int, served: Json) -> Usage:
    """`report` is empty if no tokens were billed. `served` has the images' size and quality."""
    usage = _read_tokens(report) if report else tokens_used(0, 0)
    if report:
        read, made = obj(report.get("input_tokens_details")), report.get("output_tokens_details")
        drawn = count(made.get("image_tokens")) if made else usage["output_tokens"]
        shares = {"input_image_tokens": count(read.get("image_tokens"))}
        add_units(usage, {**shares, "output_image_tokens": drawn})
    add_units(usage, {"images": images})
    add_options(usage, size=served.get("size"), quality=served.get("quality"))
    return usage


def _read_tokens(report: Json) -> Usage:
    input_tokens = count(report["input_tokens"], required=True)
    return tokens_used(input_tokens, count(report["output_tokens"], required=True))


def _bills_image_tokens(model: str) -> bool:
    return not model.startswith(("dall-e", "imagen", "grok"))


def _bills_audio_tokens(model: str) -> bool:
    return not (model.startswith("tts") or "whisper" in model)
