"""A bound on a request's input, made tight by what an earlier request was billed.

A prompt is a head (the system prompt, tools and other top-level fields) and a list of items (the
conversation). Given any earlier prompt, the input is at most that prompt's bill plus the weight of
every piece that it did not have. So finding the right earlier prompt makes the bound tight, and
finding a wrong one makes it larger but never too small.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from outlay.billing import ANY_SHARE, Demand
from outlay.formats.amounts import add_options, add_units
from outlay.formats.bounds.meter import CACHE_MARKERS, UNKNOWN, Meter, Traits
from outlay.formats.fields import Json
from outlay.formats.memory import BoundedTable, Memory

Place = int | str  # where a piece is: the index of an item, or the name of a field of the head

MAX_NEW_ITEMS = 64  # how far back to look for where an earlier prompt ended
MAX_OPENING_ITEMS = 4  # a prompt this short is also remembered as the opening of a conversation
JOIN_TOKENS = 16  # the end of the earlier prompt may be framed differently once more follows
# Some servers add a prompt of their own, which shows when a bill exceeds the weight. Weights
# overstate, so that prompt may be this much longer than the excess.
SERVER_PROMPT_MARGIN = 4_096
ITEM_BYTES = 400  # roughly the memory that an item takes up besides its text
HISTORY = ""  # the place of everything that the provider keeps from earlier replies
LIFETIMES = ("5m", "30m", "1h", "12h")  # of cache entries, shortest first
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
    unbilled: int = 0  # the tokens that its bill may have left out
    parent: Hashable = None  # the key of the prompt that it extended


_NO_TRAITS = Traits()
_NO_PROMPT = BilledPrompt()
_UNSEEN_HISTORY = BilledPrompt(weights={HISTORY: UNKNOWN})


class Prompt:
    """One request's input.

    `model_key` is whatever decides how text becomes tokens, such as the host and the model.
    `continues` is the id of a reply whose conversation the provider puts before the items.
    Of its two bounds, `size_bound` comes from weights alone, and `bound` uses earlier bills too.
    """

    def __init__(
        self, memory: Memory, meter: Meter, model_key: Hashable, items: list[Any], continues: str
    ) -> None:
        # A format clears this unless the model reads exactly this prompt, once. Other bills then
        # say nothing of this prompt, and its bill says nothing of others.
        self.is_exact = True
        self._billed: BoundedTable[BilledPrompt] = memory.billed_prompts
        self._server_prompts = memory.server_prompt_tokens
        self._meter = meter
        self._model_key = model_key
        # The keys in memory of this prompt, of the one that it extends, and of its opening.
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
            earlier = self._find_earlier(items) or self._find_opening(head, items) or _NO_PROMPT
        self._grandparent = earlier.parent
        self._weights = earlier.weights.copy()
        self._traits = earlier.traits.copy()

        changed = self._copy_head(head, earlier) + self._copy_shared_items(items, earlier)
        added = 0
        for index in range(len(earlier.items), len(items)):
            added += self._weigh(index, items[index])
            self._items.append(snapshot(items[index]))
        self._merged = _merge(list(self._traits.values()))  # the traits of the whole prompt
        if changed:
            changed += earlier.unbilled  # the provider may now keep what it dropped then
        self._server_tokens = self._server_prompts.get(model_key) or 0
        self.size_bound = meter.preamble_tokens + self._server_tokens + sum(self._weights.values())
        tight = earlier.tokens + changed + added + self._merged.growth + JOIN_TOKENS
        self.bound = min(self.size_bound, tight) if tight < UNKNOWN else self.size_bound

    @property
    def unbilled(self) -> int:
        return self._merged.unbilled

    @property
    def cache_ttl(self) -> str | None:
        """The longest lifetime asked for. One that is not known counts as longer than any."""
        ttls = self._merged.cache_ttls
        return max(ttls, key=_lifetime_rank) if ttls else None

    def add_cache_ttl(self, ttl: str) -> None:
        self._merged = _merge([self._merged, Traits(cache_ttls={ttl})])

    def fill(self, demand: Demand) -> None:
        """Put the bound in the demand, with the cache lifetime and media that change its price."""
        bound = self.bound if self.is_exact else self.size_bound
        demand["input_tokens"] = bound % UNKNOWN
        if bound >= UNKNOWN:
            demand["hidden_input"] = True
        if self._merged is not _NO_TRAITS:
            add_options(demand, cache_ttl=self.cache_ttl)
            kinds = self._merged.modalities
            add_units(demand, {f"input_{kind}_tokens": ANY_SHARE for kind in kinds})

    def remember(self, input_tokens: int) -> None:
        """Record what this prompt was billed."""
        if not (self._key and self.is_exact and input_tokens):
            return
        if input_tokens > self.size_bound:
            unexplained = self._server_tokens + input_tokens - self.size_bound
            allowance = min(input_tokens, unexplained + SERVER_PROMPT_MARGIN)
            self._server_prompts.put(self._model_key, allowance)
        elif input_tokens < self._server_tokens:  # it cannot exceed a whole bill
            self._server_prompts.put(self._model_key, input_tokens)
        parent = None if self._parent == self._key else self._parent
        billed = BilledPrompt(
            input_tokens,
            self._head,
            self._items,
            self._weights,
            self._traits,
            self.unbilled,
            parent,
        )
        size = self.size_bound % UNKNOWN + self._merged.media_bytes + ITEM_BYTES * len(self._items)
        # Forget the grandparent. The parent stays, for requests that branch from it or are retried.
        self._billed.put(self._key, billed, size, replaces=parent and self._grandparent)
        if self._opening and len(self._items) <= MAX_OPENING_ITEMS:
            self._billed.put(self._opening, billed, size)

    def remember_reply(self, reply_id: str, input_tokens: int, output_tokens: int) -> None:
        """Remember the conversation that the provider now keeps under this id."""
        if not (self.is_exact and input_tokens):
            return
        weights: dict[Place, int] = {name: self._weights[name] for name in self._head}
        size = sum(weights.values()) % UNKNOWN
        history = _merge([self._merged, Traits(unbilled=output_tokens)])
        billed = BilledPrompt(
            input_tokens + output_tokens + JOIN_TOKENS,
            self._head,
            weights={**weights, HISTORY: UNKNOWN},
            traits={HISTORY: history},
            unbilled=history.unbilled,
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
        """The start of another conversation that seems to have the same instructions and tools."""
        first = excerpt(items[0]) if len(items) > 1 else ""
        self._opening = (self._model_key, (first, *map(excerpt, head.values())))
        earlier = self._billed.get(self._opening)
        return earlier if earlier and len(earlier.items) <= len(items) else None

    def _copy_head(self, head: Json, earlier: BilledPrompt) -> int:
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

    def _copy_shared_items(self, items: list[Any], earlier: BilledPrompt) -> int:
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


def _merge(pieces: list[Traits]) -> Traits:
    if not pieces:
        return _NO_TRAITS
    merged = Traits()
    for traits in pieces:
        merged.unbilled += traits.unbilled
        merged.growth += traits.growth
        merged.media_bytes += traits.media_bytes
        merged.modalities |= traits.modalities
        merged.cache_ttls |= traits.cache_ttls
    return merged


def _lifetime_rank(ttl: str) -> int:
    return LIFETIMES.index(ttl) if ttl in LIFETIMES else len(LIFETIMES)


def excerpt(item: Any) -> str:
    """A little of an item's text, enough to tell it from most others. It ignores cache markers."""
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
    return object()  # it could be changed in place, so it must never compare equal


def without_cache_markers(value: Any) -> Any:
    """Clients move cache markers, and turn text into a block to carry one. This undoes both."""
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
