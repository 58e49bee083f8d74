"""Google's embeddings, and `predict`, which serves Imagen and Vertex AI's embeddings."""

from outlay.billing import ANY_SHARE, Demand
from outlay.formats.amounts import add_units, tokens_used
from outlay.formats.base import Reply, Request, ToolCall
from outlay.formats.bounds.meter import UNKNOWN
from outlay.formats.fields import Json, count, obj, objects, repeats
from outlay.formats.google.content import ContentMeter, GoogleFormat, add_modalities, get

DEFAULT_IMAGES = 4
EMBEDDING_WINDOW = 8_192  # the most tokens that a model reads of one input


class EmbedContentReply(Reply):
    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        report = body["usageMetadata"]
        usage = tokens_used(count(report["promptTokenCount"], required=True), 0)
        details = report.get("promptTokenDetails") or report.get("promptTokensDetails")
        add_modalities(usage, "input_{}_tokens", details, "tokenCount")
        self._bill(usage)


class EmbedContent(GoogleFormat):
    operation = "embeddings"
    reply_type = EmbedContentReply

    def _bound(self, request: Request, demand: Demand) -> None:
        body = request.body
        meter = ContentMeter(body)
        for text in objects(body.get("requests") or body.get("instances")) or [body]:
            weight = meter.weigh([text.get("content"), text.get("title")])
            demand["input_tokens"] += weight % UNKNOWN + EMBEDDING_WINDOW * (weight >= UNKNOWN)
        add_units(demand, {f"input_{kind}_tokens": ANY_SHARE for kind in meter.traits.modalities})
        demand["output_limit"] = 0


class PredictReply(Reply):
    def _read(self, body: Json, calls: list[ToolCall]) -> None:
        predictions = objects(body["predictions"])
        counted = [obj(item.get("embeddings")).get("statistics") for item in predictions]
        tokens = sum(count(found["token_count"], required=True) for found in counted if found)
        usage = tokens_used(tokens, 0)
        drawn = sum("bytesBase64Encoded" in item or "gcsUri" in item for item in predictions)
        add_units(usage, {"images": drawn})
        self._bill(usage)


class Predict(GoogleFormat):
    operation = "predict"
    reply_type = PredictReply

    def is_model_call(self, request: Request) -> bool:
        return "/publishers/google/" in request.path  # every kind of model server has `:predict`

    def _bound(self, request: Request, demand: Demand) -> None:
        model, instances = demand["model"], objects(request.body.get("instances"))
        if "embedding" in model and all("content" in instance for instance in instances):
            demand.update(EmbedContent().demand(request))
        elif model.startswith(("imagen", "virtual-try-on", "image-segmentation")):
            each = repeats(get(request.body.get("parameters"), "sampleCount") or DEFAULT_IMAGES)
            add_units(demand, {"images": each * len(instances)})
            demand["output_limit"] = 0
        else:
            demand["unbounded"] = f"`predict` on {model[:64]}, whose billing is not known"
