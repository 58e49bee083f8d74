"""What Google's formats share. Its API takes each field in camel case or in snake case."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from outlay.billing import ANY_SHARE, Demand, Usage
from outlay.formats.base import Format, Request
from outlay.formats.bounds.meter import Meter
from outlay.formats.fields import (
    Json,
    add_units,
    count,
    label,
    listed,
    obj,
    objects,
    required_count,
    tokens_used,
)

MODALITIES = ("audio", "image", "video")
COMPUTER_TOOL_TOKENS = 6_000  # Google supplies the definitions of its actions


@lru_cache(maxsize=256)
def snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def get(holder: Any, name: str) -> Any:
    """The field with this camel-case name, however it is spelled."""
    fields = obj(holder)
    found = fields.get(name)
    return fields.get(snake(name)) if found is None else found


def spelling(holder: Json, name: str) -> str:
    """The name under which to write a field, so that the body does not have it in both cases."""
    return snake(name) if snake(name) in holder else name


def model_of(request: Request) -> str:
    return request.path.rpartition(":")[0].rpartition("/")[2]


class GoogleFormat(Format):
    def model(self, request: Request) -> str:
        return model_of(request)


class GoogleMeter(Meter):
    preamble_tokens = 64
    tool_prompt_tokens = 512
    image_tokens = 8_000  # 258 for each tile of an image that is at most 3,072 pixels a side

    def head_field(self, name: str, value: Any) -> int:
        if snake(name) in ("cached_content", "continuation_token"):
            return self.stored("video")  # a cache can hold any kind of media
        weight = super().head_field(name, value)
        if name != "tools":
            return weight
        computer = any(
            get(tool, "computerUse") is not None or tool.get("type") == "computer_use"
            for tool in objects(value)
        )
        return weight + self.tool_prompt_tokens + computer * COMPUTER_TOOL_TOKENS

    def remote(self, media_type: str, uri: Any) -> int:
        kind = media_type.partition("/")[0] or "video"
        # A file that was uploaded to the API cannot change.
        return self.stored(kind) if "/v1beta/files/" in label(uri) else self.linked(kind, uri)


def bound_output_modalities(demand: Demand, asked: Any) -> None:
    """If the request asks for no modality, the model's name shows what it will make."""
    wanted = " ".join(map(label, listed(asked))).lower() or demand["model"].replace("tts", "audio")
    for kind in MODALITIES:
        if kind in wanted:
            add_units(demand, {f"output_{kind}_tokens": ANY_SHARE})


class UsageFields(NamedTuple):
    """What one of Google's APIs calls each count, and each list that splits one by modality."""

    prompt: str
    tool_prompt: str
    cached: str
    answer: str
    thoughts: str
    splits: tuple[str, str, str, str]  # the lists for the first four counts, in order
    split_count: str  # the count in each entry of such a list

    def read(self, report: Json) -> Usage:
        thoughts = count(report.get(self.thoughts))
        usage = tokens_used(
            required_count(report, self.prompt) + count(report.get(self.tool_prompt)),
            count(report.get(self.answer)) + thoughts,
            reasoning=thoughts,
            cache_read=count(report.get(self.cached)),
        )
        units = ("input_{}_tokens", "input_{}_tokens", "cache_{}_read_tokens", "output_{}_tokens")
        for unit, split in zip(units, self.splits, strict=True):
            add_modalities(usage, unit, report.get(split), self.split_count)
        return usage


def add_modalities(usage: Usage, unit: str, details: Any, count_field: str) -> None:
    """`unit` has a place for the modality, as in `input_{}_tokens`."""
    for entry in objects(details):
        if (kind := label(entry.get("modality")).lower()) in MODALITIES:
            add_units(usage, {unit.format(kind): count(entry.get(count_field))})
