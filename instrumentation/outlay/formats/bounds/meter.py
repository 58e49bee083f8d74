"""Bounds on the tokens in a piece of a request.

A piece's weight is the most tokens that it can become. No token is shorter than a byte, so text
weighs its UTF-8 bytes. Keys and punctuation are weighed too, to cover the few tokens that the
provider puts around each message and block.
"""

import json
from dataclasses import dataclass, field
from typing import Any, ClassVar

from outlay.formats.fields import Json, label, obj, objects

# The weight of content whose size the request does not show. It is far above any real weight, so a
# sum that includes it is at least UNKNOWN, and `sum % UNKNOWN` is the part that is known.
UNKNOWN = 10**15
# Keys that only say where to cache, with the lifetime that they mean by default.
CACHE_MARKERS = {"cache_control": "5m", "cachePoint": "5m", "prompt_cache_breakpoint": "30m"}
# Some models see each argument of a tool call inside its own pair of XML tags.
ARGUMENT_FRAME = 12
# MP3 has at least 1,000 bytes a second and PCM more; no model takes 100 tokens for a second.
AUDIO_BYTES_PER_TOKEN = 10
STEADY_AUDIO = frozenset({"wav", "x-wav", "mp3", "mpeg", "pcm", "l16", "aiff"})


@dataclass(slots=True)
class Traits:
    """What matters about a piece of a request besides its weight."""

    unbilled: int = 0  # tokens, such as reasoning, that one bill may omit and the next may include
    growth: int = 0  # tokens that it can gain between requests, if the provider fetches it anew
    media_bytes: int = 0  # the memory that it takes up beyond its weight
    modalities: set[str] = field(default_factory=set)
    cache_ttls: set[str] = field(default_factory=set)


def text_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def data_bytes(value: Any) -> int:
    """The weight of schemas, arguments and other JSON that the model may see with escapes."""
    if isinstance(value, str):
        return len(value) + 2 if value.isascii() else len(json.dumps(value))
    if isinstance(value, dict):
        return 2 + sum([data_bytes(key) + data_bytes(item) + 2 for key, item in value.items()])
    if isinstance(value, (list, tuple)):
        return 2 + len(value) + sum(map(data_bytes, value))
    return text_bytes(str(value)) + 1


class Meter:
    """Weighs content. A format's subclass knows the blocks that do not weigh their bytes."""

    image_tokens = 0  # the most for one image: providers scale a larger one down
    preamble_tokens = 0  # what the provider adds to every prompt
    tool_prompt_tokens = 0  # what it adds to a prompt that offers tools
    content_fields: ClassVar[tuple[str, ...]] = ()  # top-level fields that hold blocks
    prompted_fields: ClassVar[tuple[str, ...]] = ()  # top-level fields that add the tool prompt
    # Top-level fields that are not weighed as such: settings, and the conversation itself.
    settings: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, body: Json) -> None:
        self.body = body
        self.found_traits: Traits | None = None  # of the piece being weighed; most have none

    @property
    def traits(self) -> Traits:
        if self.found_traits is None:
            self.found_traits = Traits()
        return self.found_traits

    def block(self, block: Json) -> int:
        return self.fields(block)

    def head_field(self, name: str, value: Any) -> int:
        """Weigh a top-level field other than the conversation."""
        if name in self.content_fields:
            return len(name) + self.weigh(value)
        if name in CACHE_MARKERS:
            self.mark_cache({name: value})
        for tool in objects(value):
            self.mark_cache(tool)
        return data_bytes(value) + self.tool_prompt_tokens * (name in self.prompted_fields)

    def weigh(self, value: Any) -> int:
        if isinstance(value, str):
            return text_bytes(value) + 2
        if isinstance(value, dict):
            return self.block(value)
        if isinstance(value, (list, tuple)):
            return 2 + sum(map(self.weigh, value))
        return data_bytes(value)

    def fields(self, block: Json, data_field: str | None = None) -> int:
        """Weigh each field. `data_field` holds the user's own JSON, where no key is special."""
        total = 0
        for name, value in block.items():
            if type(value) is str and value.isascii():
                total += len(name) + len(value) + 4
            elif name == data_field:
                total += len(name) + data_bytes(value) + ARGUMENT_FRAME * len(obj(value))
            elif name in CACHE_MARKERS:
                self.mark_cache(block)
            elif value is not None:
                total += len(name) + self.weigh(value) + 2
        return total

    def mark_cache(self, block: Json) -> None:
        for name, default in CACHE_MARKERS.items():
            if isinstance(marker := block.get(name), dict):
                self.traits.cache_ttls.add(label(marker.get("ttl")) or default)

    def with_citations(self, block: Json, weight: int) -> int:
        """For a document that may be cited, each sentence is numbered and instructions added."""
        is_cited = obj(block.get("citations")).get("enabled")
        return 2 * weight + self.tool_prompt_tokens if is_cited else weight

    def reasoning(self, tokens: int) -> int:
        """Content that the provider may drop from one prompt and keep in the next."""
        self.traits.unbilled += tokens
        return tokens

    def summary(self, block: Json) -> int:
        """The provider skips what comes before a summary, for as long as the summary is there."""
        self.traits.unbilled += UNKNOWN
        return self.fields(block)

    def changing(self) -> int:
        """Content that the request does not show, and that may be different next time."""
        self.traits.growth += UNKNOWN
        return UNKNOWN

    def inline(self, media_type: str, data: Any) -> int:
        """Base64 content. Documents and video are compressed, so their bytes bound nothing."""
        kind, _, encoding = media_type.lower().partition(";")[0].partition("/")
        size = len(data)
        self._note_media(kind)
        self.traits.media_bytes += size
        if kind == "image":
            return self.image_tokens
        if kind == "audio" and encoding in STEADY_AUDIO:
            return size // AUDIO_BYTES_PER_TOKEN + 128
        if kind == "text" and encoding in ("plain", "markdown", "txt", "md"):
            return size + 128
        return UNKNOWN

    def stored(self, kind: str = "") -> int:
        """A file that the provider keeps, which never changes."""
        self._note_media(kind)
        return UNKNOWN

    def linked(self, kind: str, url: Any) -> int:
        """Content named by a URL, which may be a data URL."""
        if isinstance(url, str) and url.startswith("data:"):
            return self.inline("image/" if kind == "image" else url[5:64].partition(",")[0], url)
        self._note_media(kind)
        self.traits.growth += self.image_tokens if kind == "image" else UNKNOWN
        return UNKNOWN

    def _note_media(self, kind: str) -> None:
        if kind in ("audio", "image", "video"):
            self.traits.modalities.add(kind)
        if kind == "video":
            self.traits.modalities.add("audio")
