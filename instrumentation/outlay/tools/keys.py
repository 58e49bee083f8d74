"""Operation keys: the same for the same intended action, in any process, and never readable."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

from outlay.tools.known import Tool

KEY_PARAMETER = "idempotency_key"

_SCALARS = (str, int, float, type(None))
_to_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode


def key_for(run_id: str, tool: Tool, arguments: Mapping[str, Any]) -> str:
    """A tool's own rule leaves out the run, so that its keys can hold across runs."""
    if tool.key_rule and (identity := tool.key_rule(arguments)) is not None:
        return digest(tool.name, identity)
    return digest(run_id, tool.name, {k: v for k, v in arguments.items() if k != KEY_PARAMETER})


def digest(*parts: object) -> str:
    return hashlib.sha256(_to_json(_plain(parts, ())).encode()).hexdigest()[:32]


def _plain(value: Any, enclosing: tuple[int, ...]) -> object:
    """The value as JSON data, free of addresses and of the order in which it was built."""
    if isinstance(value, _SCALARS):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    if id(value) in enclosing:
        return None
    enclosing += (id(value),)
    if isinstance(value, list | tuple):
        return [_plain(item, enclosing) for item in value]
    if isinstance(value, dict | Mapping):
        return {
            name if isinstance(name, str) else _to_json(_plain(name, enclosing)): _plain(
                item, enclosing
            )
            for name, item in value.items()
        }
    if isinstance(value, set | frozenset):
        return sorted(_to_json(_plain(item, enclosing)) for item in value)
    return _plain(_content(value), enclosing)


def _content(value: Any) -> object:
    kind = type(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_dump"):
        return dict(value)
    if hasattr(kind, "tolist"):  # an array, whose text leaves out its middle
        return value.tolist()
    if " at 0x" not in (text := str(value)):  # dates, decimals, paths, UUIDs
        return text
    # A client or a connection: what lies deeper changes from one attempt to the next.
    attributes = getattr(value, "__dict__", {}).items()
    public = {k: v for k, v in attributes if isinstance(v, _SCALARS) and not k.startswith("_")}
    return [kind.__qualname__, public]


def without_key(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A tool's JSON schema as the model may see it."""
    shown = dict(schema)
    shown["properties"] = {k: v for k, v in schema["properties"].items() if k != KEY_PARAMETER}
    if "required" in schema:
        shown["required"] = [name for name in schema["required"] if name != KEY_PARAMETER]
    return shown
