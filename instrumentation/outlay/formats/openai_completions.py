"""Legacy text completions."""

from typing import Any

from outlay.billing import Demand
from outlay.formats.base import Request, limit_output
from outlay.formats.fields import Json, limit, listed, repeats
from outlay.formats.meter import text_bytes
from outlay.formats.openai_chat import ChoicesFormat
from outlay.formats.openai_common import is_openai_itself

DEFAULT_OUTPUT_LIMIT = 16  # OpenAI's; other hosts have their own, or none
SPECIAL_TOKENS = 16  # the marks that a tokenizer puts around a text


class Completions(ChoicesFormat):
    operation = "text_completion"

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        prompts = text_bounds(body.get("prompt") or "")
        demand["input_tokens"] = max(prompts) + sum(text_bounds(body.get("suffix")))
        demand["passes"] = repeats(len(prompts))
        demand["candidates"] = max(repeats(body.get("n")), repeats(body.get("best_of")))
        asked = limit(body.get("max_tokens"))
        if "max_tokens" not in body and is_openai_itself(request):
            asked = DEFAULT_OUTPUT_LIMIT
        limit_output(demand, asked)

    def with_output_limit(self, body: Json, tokens: int, request: Request) -> Json:
        return {**body, "max_tokens": tokens}


def text_bounds(given: Any) -> list[int]:
    """A bound for each text in a field that takes one or many, as strings or lists of tokens."""
    texts = listed(given)
    if texts and isinstance(texts[0], int):
        texts = [texts]
    if any(isinstance(text, dict) for text in texts):
        raise TypeError("not text")
    return [
        SPECIAL_TOKENS + (text_bytes(text) if isinstance(text, str) else len(text))
        for text in texts
    ]
