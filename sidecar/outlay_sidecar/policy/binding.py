"""Fits a document to the schema. msgspec checks each value; this knows the line to blame."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from fractions import Fraction
from functools import cache
from typing import Annotated, Any
from unicodedata import normalize

import msgspec
from msgspec import Meta, inspect

from outlay.errors import ConfigError
from outlay.money import parse_decimal, parse_usd, usd_to_nanos
from outlay_sidecar.policy.document import Mistake, Node
from outlay_sidecar.policy.schema import Nanos, PolicyFile, Usd

_NOTHING = ("", "~", "null", "Null", "NULL")
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


def bind_policy(root: Node) -> PolicyFile:
    written: PolicyFile = _bind(root, _schema(), "the policy")
    return written


def suggest(word: str, choices: Collection[str]) -> str:
    """The end of a sentence about a word that is not among the choices."""
    close = get_close_matches(word[:100].lower(), choices, n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(choices)}"


@cache
def _schema() -> inspect.Type:
    return inspect.type_info(PolicyFile)


def _bind(node: Node, kind: inspect.Type, name: str) -> Any:
    if node.value in _NOTHING and not node.quoted:
        raise Mistake(node.line, f"{name} has no value; give it one, or remove it")
    match kind:
        case inspect.UnionType(types=types):
            return _bind(node, _member(node, types), name)
        case inspect.StructType():
            return _struct(node, kind, name)
        case inspect.DictType():
            return _dict(node, kind, name)
        case inspect.ListType():
            items = _items(node, name)
            _check_length(node, items, kind, name)
            return [_bind(item, kind.item_type, f"an entry of {name}") for item in items]
    if not isinstance(node.value, str):
        raise Mistake(node.line, f"{name} takes one value, not a list or a mapping")
    try:
        return _scalar(node.value, kind)
    except ConfigError as error:
        raise Mistake(node.line, f"{name}: {error}") from None
    except msgspec.ValidationError as error:
        raise Mistake(node.line, f"{name}: {node.value[:60]!r} is out of range. {error}") from None


def _member(node: Node, types: tuple[inspect.Type, ...]) -> inspect.Type:
    """None only marks a key as optional, and `approvals` is either a switch or a mapping."""
    is_switch = isinstance(node.value, str) and inspect.BoolType() in types
    return inspect.BoolType() if is_switch else types[0]


def _struct(node: Node, kind: inspect.StructType, name: str) -> Any:
    entries = _entries(node, name)
    fields = {field.name: field for field in kind.fields}
    for key, value in entries.items():
        if key not in fields:
            advice = "write numbers without commas" if key.isdigit() else suggest(key, fields)
            raise Mistake(value.line, f"unknown key {key[:60]!r} in {name}; {advice}")
    for field in kind.fields:
        if field.required and field.name not in entries:
            raise Mistake(node.line, f"{name} has no {field.name}")
    return kind.cls(**{key: _bind(value, fields[key].type, key) for key, value in entries.items()})


def _dict(node: Node, kind: inspect.DictType, name: str) -> dict[str, Any]:
    entries = _entries(node, name)
    _check_length(node, entries, kind, name)
    for key, value in entries.items():
        _bind(Node(key, value.line, quoted=True), kind.key_type, f"a key of {name}")
    return {key: _bind(value, kind.value_type, key) for key, value in entries.items()}


def _entries(node: Node, name: str) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        raise Mistake(node.line, f"{name} must be a mapping, written as `key: value`")
    return node.value


def _items(node: Node, name: str) -> list[Node]:
    if isinstance(node.value, list):
        return node.value
    if isinstance(node.value, dict):
        raise Mistake(node.line, f"{name} must be a list; start each entry with `- `")
    if not node.quoted and ("," in node.value or ";" in node.value):
        raise Mistake(node.line, f"{name}: write a list as [a, b], or put one value in quotes")
    return [node]


def _check_length(
    node: Node, items: Collection[object], kind: inspect.ListType | inspect.DictType, name: str
) -> None:
    if kind.min_length and not items:
        raise Mistake(node.line, f"{name} is empty, and so would match nothing")
    if kind.max_length and len(items) > kind.max_length:
        raise Mistake(node.line, f"{name} may have at most {kind.max_length:,} entries")


def _scalar(text: str, kind: inspect.Type) -> object:
    shown = repr(text[:60])
    match kind:
        case inspect.LiteralType(values=choices):
            if text not in choices:
                raise ConfigError(f"{shown} is unknown; {suggest(text, list(map(str, choices)))}")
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
    return _factor(text)


def _whole_number(text: str, least: int, most: int) -> int:
    number = parse_decimal(text.removeprefix("-"))
    # 1.000 is a thousand in much of the world.
    if number is None or number.denominator != 1 or ("." in text and "e" not in text.lower()):
        raise ConfigError(f"{text[:60]!r} is not a whole number; write it like 1500 or 1_500")
    if text.startswith("-"):
        raise ConfigError(f"{text!r} is negative")
    checked: int = msgspec.convert(int(number), Annotated[int, Meta(ge=least, le=most)])
    return checked


def _factor(text: str) -> Fraction:
    factor = parse_decimal(text)
    if factor is None or not 0 < factor <= 100:
        raise ConfigError(f"{text[:60]!r} is not a number above 0 and at most 100, like 1.1")
    return factor


def _text(text: str, kind: inspect.StrType) -> str:
    """A name that differs invisibly from the real one would match nothing, and so lift a cap."""
    # Emoji and several scripts need the zero-width joiners.
    visible = re.sub(r"(?<=[^\x00-\x7f])[\u200c\u200d]", "", text)
    if not visible.isprintable() or text != text.strip():
        raise ConfigError(f"{text[:60]!r} has an invisible character, or a space at one end")
    if text.startswith(tuple(_CURLY_QUOTES)):
        raise ConfigError(f'{text[:60]!r} has curly quotes; use " instead')
    length = Meta(min_length=kind.min_length, max_length=kind.max_length)
    checked: str = msgspec.convert(normalize("NFC", text), Annotated[str, length])
    return checked
