"""The keys that a policy file may have, and the values that each key takes.

`convert_document` checks a document against these classes. It does not leave that to msgspec,
whose errors could not name a line.
"""

import re
from collections.abc import Collection
from difflib import get_close_matches
from fractions import Fraction
from functools import cache
from typing import Annotated, Any, Literal
from unicodedata import normalize

import msgspec
from msgspec import Meta, Struct, inspect

from outlay.errors import ConfigError
from outlay.limits import LIMIT_KEYS
from outlay.money import parse_decimal, parse_usd, usd_to_nanos
from outlay.protocol import LARGEST_AMOUNT, MAX_ID_LENGTH, Effect, RunBoundary
from outlay_sidecar.policy.document import Node, PolicyError
from outlay_sidecar.policy.model import LONGEST_WAIT_MS, BudgetScope, Window

MAX_BUDGETS = 1000

_DAY_MS = 86_400_000
_NULLS = ("", "~", "null", "Null", "NULL")
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


class Nanos(int):
    """An amount in nano-dollars, which the file gives in USD."""


class Usd(Fraction):
    """A price in USD, which may be finer than a nano-dollar."""


Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Texts = Annotated[list[Text], Meta(min_length=1)]
Limit = Annotated[int, Meta(ge=0, le=LARGEST_AMOUNT)]
Tokens = Annotated[int, Meta(ge=1, le=10**10)]
TokenKind = Literal[
    "input",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "cache_write_12h",
    "input_audio",
    "input_image",
    "input_video",
    "output_audio",
    "output_image",
    "output_video",
]
UnitKind = Literal[
    "requests",
    "web_searches",
    "storage_searches",
    "maps_searches",
    "code_executions",
    "images",
    "input_audio_seconds",
    "input_characters",
    "video_seconds",
]

_LimitFields: Any = msgspec.defstruct(
    "LimitFields",
    [(key, (Nanos if key == "max_cost" else Limit) | None, None) for key in LIMIT_KEYS],
    kw_only=True,
)


class BudgetEntry(_LimitFields, kw_only=True):  # type: ignore[misc, call-arg]
    name: Text
    scope: BudgetScope
    match: dict[Text, Texts] = {}
    by: Annotated[list[Text], Meta(max_length=8)] = []
    window: Window | None = None
    timezone: Text | None = None
    mode: Literal["enforce", "shadow"] = "enforce"


class TierEntry(Struct):
    above_input_tokens: Tokens
    usd_per_mtok: dict[TokenKind, Usd]


class PriceEntry(Struct):
    usd_per_mtok: dict[TokenKind, Usd] = {}
    tiers: Annotated[list[TierEntry], Meta(max_length=16)] = []


class ModelEntry(PriceEntry):
    like: Text | None = None
    service_tiers: Annotated[dict[Text, PriceEntry], Meta(max_length=16)] = {}
    usd_per_unit: dict[UnitKind, Usd] = {}
    multiplier: Fraction | None = None
    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None


class ToolLimitsEntry(Struct):
    max_writes: Limit | None = None
    max_destructive: Limit | None = None


class ApprovalsEntry(Struct):
    timeout_ms: Annotated[int, Meta(ge=1, le=30 * _DAY_MS)] | None = None
    webhook: Annotated[str, Meta(max_length=2048)] | None = None
    auto_approve_up_to: ToolLimitsEntry | None = None


class SettingsEntry(Struct):
    """The keys that are copied to a Policy unchanged. None means that its default applies."""

    show_tool_budget: bool | None = None
    run_boundary: RunBoundary | None = None
    fit_output: bool | None = None
    min_output_tokens: Tokens | None = None
    max_wait_ms: Annotated[int, Meta(ge=0, le=LONGEST_WAIT_MS)] | None = None
    lease_ms: Annotated[int, Meta(ge=100, le=_DAY_MS)] | None = None
    run_idle_ms: Annotated[int, Meta(ge=100, le=365 * _DAY_MS)] | None = None
    retention_days: Annotated[int, Meta(ge=1, le=3650)] | None = None
    audit_rows: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    shard_by: Text | None = None


class PolicyFile(SettingsEntry):
    budgets: Annotated[list[BudgetEntry], Meta(max_length=MAX_BUDGETS)] = []
    models: dict[Text, ModelEntry] = {}
    tools: dict[Effect, list[Text]] = {}
    approvals: ApprovalsEntry | bool = False
    trust_baggage: list[Text] = []
    propagate_to: list[Text] = []
    unbounded_hold: Nanos | None = None


def convert_document(root: Node) -> PolicyFile:
    file: PolicyFile = _convert(root, _schema(), "the policy")
    return file


def _suggest(word: str, choices: Collection[str]) -> str:
    """Advice for the end of an error about a word that is not one of the choices."""
    close = get_close_matches(word[:100].lower(), choices, n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(choices)}"


@cache
def _schema() -> inspect.Type:
    return inspect.type_info(PolicyFile)


def _convert(node: Node, kind: inspect.Type, name: str) -> Any:
    """Converts a node to the given type. `name` is what an error calls the node."""
    if node.value in _NULLS and not node.quoted:
        raise PolicyError(node.line, f"{name} has no value; give it one, or remove it")
    match kind:
        case inspect.UnionType(types=types):
            return _convert(node, _union_member(node, types), name)
        case inspect.StructType():
            return _struct(node, kind, name)
        case inspect.DictType():
            return _dict(node, kind, name)
        case inspect.ListType():
            items = _items(node, name)
            _check_length(node, items, kind, name)
            return [_convert(item, kind.item_type, f"an entry of {name}") for item in items]
    if not isinstance(node.value, str):
        raise PolicyError(node.line, f"{name} takes one value, not a list or a mapping")
    try:
        return _scalar(node.value, kind)
    except ConfigError as error:
        raise PolicyError(node.line, f"{name}: {error}") from None
    except msgspec.ValidationError as error:
        raise PolicyError(
            node.line, f"{name}: {node.value[:60]!r} is out of range. {error}"
        ) from None


def _union_member(node: Node, types: tuple[inspect.Type, ...]) -> inspect.Type:
    """Picks the member of a union to read the node as.

    A union is either `X | None`, for an optional key, or the mapping or bool of `approvals`.
    """
    is_switch = isinstance(node.value, str) and inspect.BoolType() in types
    return inspect.BoolType() if is_switch else types[0]


def _struct(node: Node, kind: inspect.StructType, name: str) -> Any:
    entries = _entries(node, name)
    fields = {field.name: field for field in kind.fields}
    for key, value in entries.items():
        if key not in fields:
            advice = "write numbers without commas" if key.isdigit() else _suggest(key, fields)
            raise PolicyError(value.line, f"unknown key {key[:60]!r} in {name}; {advice}")
    for field in kind.fields:
        if field.required and field.name not in entries:
            raise PolicyError(node.line, f"{name} has no {field.name}")
    return kind.cls(
        **{key: _convert(value, fields[key].type, key) for key, value in entries.items()}
    )


def _dict(node: Node, kind: inspect.DictType, name: str) -> dict[str, Any]:
    entries = _entries(node, name)
    _check_length(node, entries, kind, name)
    for key, value in entries.items():
        _convert(Node(key, value.line, quoted=True), kind.key_type, f"a key of {name}")
    return {key: _convert(value, kind.value_type, key) for key, value in entries.items()}


def _entries(node: Node, name: str) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        raise PolicyError(node.line, f"{name} must be a mapping, written as `key: value`")
    return node.value


def _items(node: Node, name: str) -> list[Node]:
    if isinstance(node.value, list):
        return node.value
    if isinstance(node.value, dict):
        raise PolicyError(node.line, f"{name} must be a list; start each entry with `- `")
    if not node.quoted and ("," in node.value or ";" in node.value):
        raise PolicyError(node.line, f"{name}: write a list as [a, b], or put one value in quotes")
    return [node]


def _check_length(
    node: Node, items: Collection[object], kind: inspect.ListType | inspect.DictType, name: str
) -> None:
    if kind.min_length and not items:
        raise PolicyError(node.line, f"{name} is empty, and so would match nothing")
    if kind.max_length and len(items) > kind.max_length:
        raise PolicyError(node.line, f"{name} may have at most {kind.max_length:,} entries")


def _scalar(text: str, kind: inspect.Type) -> object:
    shown = repr(text[:60])
    match kind:
        case inspect.LiteralType(values=choices):
            if text not in choices:
                raise ConfigError(f"{shown} is unknown; {_suggest(text, list(map(str, choices)))}")
            return text
        case inspect.BoolType():
            if text.lower() not in ("true", "false"):
                raise ConfigError(f"{shown} is not true or false")
            return text.lower() == "true"
        case inspect.IntType(ge=int(least), le=int(most)):
            return _whole_number(text, least, most)
        case inspect.StrType():
            return _text(text, kind)
        case inspect.CustomType(cls=cls) if cls is Nanos:
            return usd_to_nanos(text)
        case inspect.CustomType(cls=cls) if cls is Usd:
            return parse_usd(text)
    return _multiplier(text)


def _whole_number(text: str, least: int, most: int) -> int:
    number = parse_decimal(text.removeprefix("-"))
    # A decimal point is refused even in 1.000, which means a thousand in much of the world.
    if number is None or number.denominator != 1 or ("." in text and "e" not in text.lower()):
        raise ConfigError(f"{text[:60]!r} is not a whole number; write it like 1500 or 1_500")
    if text.startswith("-"):
        raise ConfigError(f"{text!r} is negative")
    checked: int = msgspec.convert(int(number), Annotated[int, Meta(ge=least, le=most)])
    return checked


def _multiplier(text: str) -> Fraction:
    multiplier = parse_decimal(text)
    if multiplier is None or not 0 < multiplier <= 100:
        raise ConfigError(f"{text[:60]!r} is not a number above 0 and at most 100, like 1.1")
    return multiplier


def _text(text: str, kind: inspect.StrType) -> str:
    """Refuses a name that only looks right, since it would match nothing and so lift a cap."""
    # Emoji and several scripts need the zero-width joiners.
    visible = re.sub(r"(?<=[^\x00-\x7f])[\u200c\u200d]", "", text)
    if not visible.isprintable() or text != text.strip():
        raise ConfigError(f"{text[:60]!r} has an invisible character, or a space at one end")
    if text.startswith(tuple(_CURLY_QUOTES)):
        raise ConfigError(f'{text[:60]!r} has curly quotes; use " instead')
    length = Meta(min_length=kind.min_length, max_length=kind.max_length)
    checked: str = msgspec.convert(normalize("NFC", text), Annotated[str, length])
    return checked
