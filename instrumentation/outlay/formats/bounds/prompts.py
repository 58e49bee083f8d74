"""A bound on a request's input, made tight by what an earlier request was billed.

A prompt is a head (system prompt, tools and the like) and a list of items. Given any earlier
prompt, the input is at most its bill plus the weight of every piece that it did not have. So
finding the right earlier prompt makes the bound tight, and finding a wrong one leaves it sound.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from outlay.billing import ANY_SHARE, Demand
from outlay.formats.bounds.meter import CACHE_MARKERS, UNKNOWN, Meter, Traits
from outlay.formats.fields import Json, add_options, add_units
from outlay.formats.memory import BoundedTable, Memory

Place = int | str  # an item's index, or a field of the head

MAX_NEW_ITEMS = 64  # how far back to look for where an earlier prompt ended
MAX_OPENING_ITEMS = 4  # items
JOIN_TOKENS = 16  # the end of the earlier prompt may be framed differently once more follows
HIDDEN_BY_BYTES = 4_096  # of a server's own prompt, since bytes overstate the rest of a bill
ITEM_BYTES = 400  # roughly what an item's objects cost beside its text
HISTORY = ""  # the place of everything that the provider keeps from earlier replies
LIFETIMES = ("5m", "30m", "1h", "12h")
_EXCERPT_FIELDS = (
    *("content", "text", "parts", "output", "tool_calls", "id", "call_id"),
    *("toolResult", "toolUse", "toolUseId", "functionResponse", "functionCall", "name"),
    *("function", "tools", "toolSpec", "functionDeclarations"),
)


@dataclass(slots=True)
class BilledPrompt:
    """An earlier prompt, copied so that the caller cannot change it."""

    tokens: int = UNKNOWN
    head: Json = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)
    weights: dict[Place, int] = field(default_factory=dict)
    traits: dict[Place, Traits] = field(default_factory=dict)
    unbilled: int = 0  # what its bill may have left out
    has_note: bool = False
    parent: Hashable = None


_NOTHING = BilledPrompt()
_UNSEEN_HISTORY = BilledPrompt(weights={HISTORY: UNKNOWN})


class Prompt:
    """One request's input.

    `model_key` is whatever decides how text becomes tokens, such as the host and the model.
    `continues` is the id of a reply whose conversation the provider puts before the items.
    """

    def __init__(
        self,
        memory: Memory,
        meter: Meter,
        model_key: Hashable,
        items: list[Any],
        continues: str = "",
    ) -> None:
        self.has_note = (
            False  # a note was added as a turn, which can make the provider drop reasoning
        )
        self.is_exact = True  # the model reads exactly this prompt, once
        self._billed: BoundedTable[BilledPrompt] = memory.billed_prompts
        self._server_prompts = memory.server_prompt_tokens
        self._meter = meter
        self._model_key = model_key
        self._key: Hashable = None
        self._parent: Hashable = None
        self._opening: Hashable = None
        head = {
            name: value
            for name, value in meter.body.items()
            if name not in meter.settings and value is not None
        }
        if continues:
            earlier = self._billed.get((model_key, continues)) or _UNSEEN_HISTORY
        else:
            earlier = self._find_earlier(items) or self._find_opening(head, items) or _NOTHING
        self._grandparent = earlier.parent
        self._weights = earlier.weights.copy()
        self._traits = earlier.traits.copy()

        changed = self._take_head(head, earlier) + self._take_shared_items(items, earlier)
        added = 0
        for index in range(len(earlier.items), len(items)):
            added += self._weigh(index, items[index])
            self._items.append(snapshot(items[index]))
        self._all = _merge(list(self._traits.values()))
        if changed or earlier.has_note:
            changed += earlier.unbilled
        self._server_prompt_tokens = self._server_prompts.get(model_key) or 0
        self.size_bound = (
            meter.preamble_tokens + self._server_prompt_tokens + sum(self._weights.values())
        )
        tight = earlier.tokens + changed + added + self._all.growth + JOIN_TOKENS
        self.bound = min(self.size_bound, tight) if tight < UNKNOWN else self.size_bound

    @property
    def unbilled(self) -> int:
        return self._all.unbilled

    @property
    def cache_ttl(self) -> str | None:
        """The longest lifetime asked for. One that is not known counts as longer than any."""
        ttls = self._all.cache_ttls
        return max(ttls, key=_lifetime_rank) if ttls else None

    def add_cache_ttl(self, ttl: str) -> None:
        self._all = _merge([self._all, Traits(cache_ttls={ttl})])

    def fill(self, demand: Demand) -> None:
        bound = self.bound if self.is_exact else self.size_bound
        demand["input_tokens"] = bound % UNKNOWN
        if bound >= UNKNOWN:
            demand["hidden_input"] = True
        if self._all is not _NO_TRAITS:
            add_options(demand, cache_ttl=self.cache_ttl)
            add_units(demand, {f"input_{kind}_tokens": ANY_SHARE for kind in self._all.modalities})

    def remember(self, input_tokens: int) -> None:
        if not (self._key and self.is_exact and input_tokens):
            return
        if input_tokens > self.size_bound:
            unexplained = self._server_prompt_tokens + input_tokens - self.size_bound
            self._server_prompts.put(
                self._model_key, min(input_tokens, unexplained + HIDDEN_BY_BYTES)
            )
        elif input_tokens < self._server_prompt_tokens:  # it is a part of every bill
            self._server_prompts.put(self._model_key, input_tokens)
        parent = None if self._parent == self._key else self._parent
        billed = BilledPrompt(
            input_tokens,
            self._head,
            self._items,
            self._weights,
            self._traits,
            self.unbilled,
            self.has_note,
            parent,
        )
        size = self.size_bound % UNKNOWN + self._all.media_bytes + ITEM_BYTES * len(self._items)
        # The parent stays, for requests that branch from it or are tried again.
        self._billed.put(self._key, billed, size, replaces=parent and self._grandparent)
        if self._opening and len(self._items) <= MAX_OPENING_ITEMS:
            self._billed.put(self._opening, billed, size)

    def remember_reply(self, reply_id: str, input_tokens: int, output_tokens: int) -> None:
        """Remember the conversation that the provider now keeps under this id."""
        if not (self.is_exact and input_tokens):
            return
        weights: dict[Place, int] = {name: self._weights[name] for name in self._head}
        size = sum(weights.values()) % UNKNOWN
        history = _merge([self._all, Traits(unbilled=output_tokens)])
        billed = BilledPrompt(
            input_tokens + output_tokens + JOIN_TOKENS,
            self._head,
            weights={**weights, HISTORY: UNKNOWN},
            traits={HISTORY: history},
            unbilled=history.unbilled,
            has_note=self.has_note,
        )
        self._billed.put((self._model_key, reply_id), billed, size)

    def _find_earlier(self, items: list[Any]) -> BilledPrompt | None:
        """The longest billed prompt that seems to be the start of this one."""
        last = excerpt(items[-1]) if items else ""
        for length in range(len(items), max(0, len(items) - MAX_NEW_ITEMS), -1):
            before = excerpt(items[length - 2]) if length > 1 else ""
            key = (self._model_key, length, last, before)
            self._key = self._key or key
            if earlier := self._billed.get(key):
                self._parent = key
                return earlier
            last = before
        return None

    def _find_opening(self, head: Json, items: list[Any]) -> BilledPrompt | None:
        """How another conversation began, which probably had the same instructions and tools."""
        first = excerpt(items[0]) if len(items) > 1 else ""
        self._opening = (self._model_key, (first, *map(excerpt, head.values())))
        earlier = self._billed.get(self._opening)
        return earlier if earlier and len(earlier.items) <= len(items) else None

    def _take_head(self, head: Json, earlier: BilledPrompt) -> int:
        """Copy the head, and return the weight of what changed in it."""
        if head == earlier.head:
            self._head = earlier.head
            return 0
        self._head = {}
        # Even a field's removal can change the wording of what the provider adds.
        changed = self._meter.preamble_tokens + self._meter.tool_prompt_tokens
        for name in earlier.head.keys() - head.keys():
            del self._weights[name]
            self._traits.pop(name, None)
        for name, value in head.items():
            if value == earlier.head.get(name):
                self._head[name] = earlier.head[name]
            else:
                changed += self._weigh(name, value)
                self._head[name] = snapshot(value)
        return changed

    def _take_shared_items(self, items: list[Any], earlier: BilledPrompt) -> int:
        """Copy as many items as the earlier prompt had, and return the weight of those changed."""
        self._items = earlier.items.copy()
        if items[: len(self._items)] == self._items:
            return 0
        changed = 0
        for index, was in enumerate(earlier.items):
            if items[index] != was:
                weight = self._weigh(index, items[index])
                self._items[index] = snapshot(items[index])
                if without_cache_markers(items[index]) != without_cache_markers(was):
                    changed += weight + JOIN_TOKENS
        return changed

    def _weigh(self, place: Place, value: Any) -> int:
        meter = self._meter
        weight = meter.weigh(value) if isinstance(place, int) else meter.head_field(place, value)
        self._weights[place] = weight
        if meter.found_traits:
            self._traits[place], meter.found_traits = meter.found_traits, None
        elif self._traits:
            self._traits.pop(place, None)
        return weight


_NO_TRAITS = Traits()


def _merge(many: list[Traits]) -> Traits:
    if not many:
        return _NO_TRAITS
    merged = Traits()
    for traits in many:
        merged.unbilled += traits.unbilled
        merged.growth += traits.growth
        merged.media_bytes += traits.media_bytes
        merged.modalities |= traits.modalities
        merged.cache_ttls |= traits.cache_ttls
    return merged


def _lifetime_rank(ttl: str) -> int:
    return LIFETIMES.index(ttl) if ttl in LIFETIMES else len(LIFETIMES)


def excerpt(item: Any) -> str:
    """A little text that tells an item from most others, wherever its cache markers are."""
    while not isinstance(item, str):
        if isinstance(item, list) and item:
            item = item[0]
        elif isinstance(item, dict):
            for name in _EXCERPT_FIELDS:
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


def without_cache_markers(value: Any) -> Any:
    """An item without its cache markers, and with a lone text block as plain text."""
    if isinstance(value, (list, tuple)):
        blocks = [block for block in map(without_cache_markers, value) if block != {}]
        match blocks:
            case [{"type": "text" | "input_text", "text": text, **rest}] if not rest:
                return text
        return blocks
    if isinstance(value, dict):
        return {
            key: without_cache_markers(item) if key in ("content", "output") else item
            for key, item in value.items()
            if key not in CACHE_MARKERS
        }
    return value
