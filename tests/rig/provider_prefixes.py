"""What depends on the start of a conversation staying the same: signatures, and a prompt cache."""

import hashlib
import json
from dataclasses import replace

from tests.rig.provider_script import count_tokens

SIGNED_HERE = "stand-in:"  # recorded conversations have real signatures, which cannot be checked


def starts_of(body):
    """A digest of all that comes before each message, and lastly of the whole prompt."""
    digest, starts = hashlib.sha256(), []
    head = {"content": body.get("system"), "tools": body.get("tools")}
    for piece in (head, *body.get("messages", ())):
        digest.update(json.dumps(_as_read(piece), sort_keys=True).encode())
        starts.append(digest.hexdigest())
    return starts


def signature(start, thinking):
    return SIGNED_HERE + hashlib.sha256(f"{start} {thinking}".encode()).hexdigest()


def _as_read(value):
    """The model sees no cache marker, and reads a string as it reads one block of text."""
    if isinstance(value, list):
        return [_as_read(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(text := value.get("content"), str):
        value = value | {"content": [{"type": "text", "text": text}]}
    kept = {name: item for name, item in value.items() if item is not None}
    return {name: _as_read(item) for name, item in kept.items() if name != "cache_control"}


class PromptCache:
    """Claude's cache, as OpenRouter reports it for a chat with a top-level `cache_control`.

    A request reads the longest earlier prompt that it begins with, and writes the rest.
    """

    def __init__(self):
        self._tokens = {}  # by the digest of a whole prompt

    def use(self, body, answer):
        """The answer, with the cache's part in its usage."""
        total = count_tokens(body) if answer.input_tokens is None else answer.input_tokens
        starts = starts_of(body)
        read = min(total, max(self._tokens.get(start, 0) for start in starts))
        self._tokens[starts[-1]] = total
        details = {"cached_tokens": read, "cache_write_tokens": total - read}
        return replace(answer, usage={"prompt_tokens_details": details} | answer.usage)
