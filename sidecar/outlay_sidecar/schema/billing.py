"""The types of `outlay.billing`, with bounds to check. That module explains each field."""

from typing import Annotated

from msgspec import Meta, Struct

from outlay.protocol import MAX_ATTRIBUTES, MAX_ID_LENGTH

Label = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
Count = Annotated[int, Meta(ge=0, le=10**12)]
Repeats = Annotated[int, Meta(ge=1, le=10**6)]
Options = Annotated[dict[Label, Label], Meta(max_length=MAX_ATTRIBUTES)]
Counts = Annotated[dict[Label, Count], Meta(max_length=MAX_ATTRIBUTES)]


class Demand(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """The most that one HTTP attempt can use."""

    provider: Label
    model: Label
    input_tokens: Count
    host: Label = ""
    hidden_input: bool = False
    output_limit: Count | None = None
    lowest_output_limit: Count | None = None
    candidates: Repeats = 1
    passes: Repeats = 1
    options: Options = {}
    units: Counts = {}
    others: Annotated[list["Demand"], Meta(max_length=16)] = []
    unbounded: Label | None = None


class Usage(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """What the provider says that a call used."""

    input_tokens: Count
    output_tokens: Count
    reasoning_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Counts = {}
    model: Label | None = None
    options: Options = {}
    units: Counts = {}
    others: Annotated[list["Usage"], Meta(max_length=1024)] = []
