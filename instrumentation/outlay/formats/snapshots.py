"""Keeping the items of a conversation, and knowing them again."""

from typing import Any

from outlay.formats.meter import CACHE_MARKERS

_TELLING_FIELDS = (
    *("content", "text", "parts", "output", "tool_calls", "id", "call_id"),
    *("toolResult", "toolUse", "toolUseId", "functionResponse", "functionCall", "name"),
    *("function", "tools", "toolSpec", "functionDeclarations"),
)


def glimpse(item: Any) -> str:
    """A little text that tells an item from most others, wherever its cache markers are."""
    while not isinstance(item, str):
        if isinstance(item, list) and item:
            item = item[0]
        elif isinstance(item, dict):
            for name in _TELLING_FIELDS:
                if found := item.get(name):
                    break
            item = found
        else:
            return ""
    return item if len(item) <= 64 else item[:32] + item[-32:]


def snapshot(value: Any) -> Any:
    """A copy that shares its strings with the original, so that comparing the two is quick."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else snapshot(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(snapshot, value))
    if value is None or isinstance(value, (str, int, float, bytes)):
        return value
    return object()  # it could change unseen, so it equals nothing


def unmarked(value: Any) -> Any:
    """An item without its cache markers, and with a lone text block as plain text."""
    if isinstance(value, (list, tuple)):
        blocks = [block for block in map(unmarked, value) if block != {}]
        match blocks:
            case [{"type": "text" | "input_text", "text": text, **rest}] if not rest:
                return text
        return blocks
    if isinstance(value, dict):
        return {
            key: unmarked(item) if key in ("content", "output") else item
            for key, item in value.items()
            if key not in CACHE_MARKERS
        }
    return value
