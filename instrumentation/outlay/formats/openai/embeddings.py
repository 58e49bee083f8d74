"""OpenAI's embeddings."""

from outlay.billing import Demand
from outlay.formats.base import Reply, Request, ToolCall
from outlay.formats.fields import Json, count, tokens_used
from outlay.formats.openai.chat import text_bounds
from outlay.formats.openai.common import OpenAIFormat


class EmbeddingsReply(Reply):
    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        self._identify(None, body.get("model"))
        report = body["usage"]
        self._bill(tokens_used(count(report.get("prompt_tokens") or report["total_tokens"]), 0))


class Embeddings(OpenAIFormat):
    operation = "embeddings"
    reply_type = EmbeddingsReply

    def _bound(self, request: Request, demand: Demand) -> None:
        demand["input_tokens"] = sum(text_bounds(request.body.get("input")))
        demand["output_limit"] = 0
