"""What OpenAI's formats share: model names, content parts and the shape of usage."""

import re
from functools import lru_cache

from outlay.billing import Demand, Usage
from outlay.formats.amounts import add_options, add_units, by_ttl, tokens_used
from outlay.formats.base import Format, Request
from outlay.formats.bounds.meter import UNKNOWN, Meter
from outlay.formats.bounds.prompts import Prompt
from outlay.formats.fields import Json, count, label, obj

DEFAULT_CACHE_TTL = "30m"

# These models take at most 8 tiles or 1,536 patches of an image.
_SMALL_IMAGES = re.compile(r"gpt-4o(?!-mini)|gpt-4\.1|gpt-5(-|$)|o\d")


class OpenAIFormat(Format):
    def model(self, request: Request) -> str:
        """On Azure's older paths the deployment decides the model, whatever the body says."""
        if "/deployments/" in request.path:
            return request.path.rpartition("/deployments/")[2].partition("/")[0]
        return label(request.body.get("model"))

    def _fill_input(self, request: Request, prompt: Prompt, demand: Demand) -> None:
        """Put the prompt's bound in the demand, with the options that change its price."""
        if options := request.body.get("prompt_cache_options"):
            prompt.add_cache_ttl(label(obj(options).get("ttl")) or DEFAULT_CACHE_TTL)
        prompt.fill(demand)
        if tier := request.body.get("service_tier"):
            add_options(demand, service_tier=tier)


class OpenAIMeter(Meter):
    preamble_tokens = 128
    tool_prompt_tokens = 512
    image_tokens = 50_000  # gpt-4o-mini counts up to 48,169
    settings = frozenset(
        {"model", "stream", "stream_options", "temperature", "top_p", "top_logprobs", "store"}
        | {"user", "safety_identifier", "metadata", "service_tier", "moderation"}
        | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
    )

    def __init__(self, request: Request) -> None:
        super().__init__(request.body)
        # The request itself is not kept. It refers to this, and a cycle would keep its body alive.
        self._provider, self._model, self._memory = request.provider, request.model, request.memory
        if _has_long_preamble(request.model):
            self.preamble_tokens = 1024
        if "claude" in request.model:
            self.tool_prompt_tokens = 1024

    def image(self, url: object) -> int:
        # On Azure the name is a deployment's, which says nothing certain of the model.
        if self._provider == "openai" and _SMALL_IMAGES.match(self._model):
            self.image_tokens = 4_000
        return self.linked("image", url) if url else self.stored("image")

    def file(self, file: Json) -> int:
        if url := file.get("file_url"):
            return self.linked("", url)
        if data := file.get("file_data"):
            return self.linked("", data) if data.startswith("data:") else self.inline("", data)
        return UNKNOWN

    def audio(self, audio: Json) -> int:
        return self.inline(f"audio/{label(audio.get('format'))}", audio.get("data", ""))


def read_usage(report: Json, input_name: str, output_name: str, cache_ttl: str | None) -> Usage:
    """Read a usage report. Each API has its own names for the two counts."""
    input_tokens = count(report[input_name], required=True)
    total = count(report.get("total_tokens"))
    # Some hosts leave reasoning out of the output count, but not out of the total.
    output_tokens = max(count(report.get(output_name), required=not total), total - input_tokens)
    input_details = obj(report.get(f"{input_name}_details"))
    output_details = obj(report.get(f"{output_name}_details"))
    writes = None
    written = input_details.get("cache_write_tokens") or report.get("cache_creation_input_tokens")
    if written:
        split = obj(input_details.get("cache_write_tokens_details"))
        placed = {ttl: count(split.get(f"ttl_{ttl}_tokens")) for ttl in ("30m", "12h")}
        writes = by_ttl(count(written), placed, cache_ttl or DEFAULT_CACHE_TTL)
    cached = input_details.get("cached_tokens") or report.get("prompt_cache_hit_tokens")
    usage = tokens_used(
        input_tokens,
        output_tokens,
        reasoning=count(output_details.get("reasoning_tokens")),
        cache_read=count(cached),
        cache_writes=writes,
    )
    for side, details in (("input", input_details), ("output", output_details)):
        for kind in ("audio", "image"):
            if tokens := details.get(f"{kind}_tokens"):
                add_units(usage, {f"{side}_{kind}_tokens": count(tokens)})
    return usage


@lru_cache(maxsize=256)
def _has_long_preamble(model: str) -> bool:
    """Some models are served with a system prompt of their own, of several hundred tokens."""
    return bool(re.search("grok|stral|command|compound|computer-use", model, re.IGNORECASE))
