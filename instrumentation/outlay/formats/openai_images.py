"""Image generation and editing: DALL-E bills by the image, and later models by the token."""

from outlay.billing import ANY_SHARE, Demand, Usage
from outlay.formats.base import Reply, Request, ToolCall
from outlay.formats.fields import (
    Json,
    add_options,
    add_units,
    count,
    label,
    limit,
    listed,
    obj,
    repeats,
    stated,
    tokens_used,
)
from outlay.formats.meter import text_bytes
from outlay.formats.openai_common import OpenAIFormat

DEFAULT_MODEL = "dall-e-2"
MOST_INPUT_IMAGES = 17  # with the mask
INPUT_IMAGE_TOKENS = 8_000  # at high fidelity
PARTIAL_IMAGE_TOKENS = 100
DEFAULT_GIF_FRAMES = 9
# The most tokens in one image, by quality: at the fixed sizes of gpt-image-1, and at any size.
FIXED_SIZE_TOKENS = {"low": 1_000, "medium": 2_400, "": 7_000}
ANY_SIZE_TOKENS = {"low": 2_000, "medium": 8_000, "": 32_000}


class ImagesReply(Reply):
    markers = (b".completed",)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._streamed: list[Usage] = []

    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        self._identify(None, body.get("model"))
        report = obj(body.get("usage"))
        if not report and _bills_tokens(Images().model(self.request)):
            return
        usage = image_usage(report, len(body["data"]), {**self.request.body, **body})
        if svg := body.get("svg_usage"):
            drawing = tokens_used(stated(svg, "input_tokens"), stated(svg, "output_tokens"))
            usage["others"] = [{**drawing, "model": label(svg["model"])}]
        self._bill(usage)

    def _read_event(self, event: Json, calls: list[ToolCall]) -> None:
        if label(event.get("type")).endswith(".completed"):
            self._streamed.append(image_usage(event["usage"], 1, event))
            first, *rest = self._streamed
            if len(self._streamed) >= repeats(self.request.body.get("n")):
                self._bill({**first, "others": rest} if rest else first)


class Images(OpenAIFormat):
    operation = "generate_content"
    reply_type = ImagesReply

    def model(self, request: Request) -> str:
        return super().model(request) or DEFAULT_MODEL

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        given = 0
        if not request.path.endswith("/generations"):
            named = len(listed(body.get("images"))) + bool(body.get("mask"))
            given = request.files or named or MOST_INPUT_IMAGES
        demand["candidates"] = images = repeats(body.get("n"))
        bound_images(demand, body, images, text_bytes(body.get("prompt") or ""), given)


def bound_images(demand: Demand, asked: Json, images: int, prompt_bytes: int, given: int) -> None:
    """Bound the making of `images` images from a prompt and `given` others."""
    add_units(demand, {"images": images})
    add_options(demand, size=asked.get("size"), quality=asked.get("quality"))
    demand["output_limit"] = 0
    if not _bills_tokens(demand["model"]):
        return
    table = FIXED_SIZE_TOKENS if demand["model"].startswith("gpt-image-1") else ANY_SIZE_TOKENS
    tokens = table.get(label(asked.get("quality")), table[""])
    if asked.get("output_format") == "gif":
        tokens *= min(repeats(asked.get("frame_count") or DEFAULT_GIF_FRAMES), 1_000)
    elif asked.get("output_format") == "svg":
        demand["unbounded"] = "SVG output, which a second model writes with no limit"
    partial = min(limit(asked.get("partial_images")) or 0, 1_000) * PARTIAL_IMAGE_TOKENS
    demand["output_limit"] = tokens + partial
    demand["input_tokens"] = 64 + prompt_bytes + given * INPUT_IMAGE_TOKENS
    add_units(demand, {"output_image_tokens": ANY_SHARE, "input_image_tokens": given and ANY_SHARE})


def image_usage(report: Json, images: int, served: Json) -> Usage:
    usage = tokens_used(0, 0)
    if report:
        usage = tokens_used(stated(report, "input_tokens"), stated(report, "output_tokens"))
        read, made = obj(report.get("input_tokens_details")), report.get("output_tokens_details")
        drawn = count(made.get("image_tokens")) if made else usage["output_tokens"]
        shares = {"input_image_tokens": count(read.get("image_tokens"))}
        add_units(usage, {**shares, "output_image_tokens": drawn})
    add_units(usage, {"images": images})
    add_options(usage, size=served.get("size"), quality=served.get("quality"))
    return usage


def _bills_tokens(model: str) -> bool:
    return not model.startswith(("dall-e", "imagen", "grok"))
