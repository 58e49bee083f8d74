"""What one caller remembers of its earlier calls, in tables that cannot outgrow a size."""

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from outlay.formats.fields import Json

Value = TypeVar("Value")

ENTRY_BYTES = 512  # roughly what an entry costs before its content


class BoundedTable(Generic[Value]):
    """A table that forgets its oldest entries to stay within a size. Threads may share it.

    It takes no lock, which an interrupt or a fork could leave held. An interrupt can make it think
    that it is fuller than it is, and it finds that out when it has forgotten everything.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self.used_bytes = 0

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: Hashable, value: Value, size: int = 0, replaces: Hashable = None) -> None:
        """Keep a value of about `size` bytes, and forget the entry under the key `replaces`."""
        size += ENTRY_BYTES
        if size > self._capacity_bytes:
            return
        self.pop(replaces)
        # An entry is overwritten in place, so that another thread never finds it missing.
        _, old_size = self._entries.get(key, (None, 0))
        self.used_bytes = size + (self.used_bytes - old_size if self._entries else 0)
        self._entries[key] = value, size
        with suppress(KeyError):
            self._entries.move_to_end(key)
            while self.used_bytes > self._capacity_bytes:
                _, (_, freed) = self._entries.popitem(last=False)
                self.used_bytes -= freed

    def pop(self, key: Hashable) -> Value | None:
        value, size = self._entries.pop(key, (None, 0))
        self.used_bytes -= size
        return value

    def clear(self) -> None:
        self._entries.clear()
        self.used_bytes = 0


class Memory:
    """Everything that one caller remembers. Callers that do not trust each other have one each.

    One table is typed as `Any`, since the module that defines its values imports this one.
    """

    def __init__(self) -> None:
        # Prompts that have been billed, which tighten the bounds of the prompts that extend them.
        self.billed_prompts: BoundedTable[Any] = BoundedTable(64 << 20)
        # The tokens to allow for a system prompt that a server adds, once a bill has shown one.
        self.server_prompt_tokens: BoundedTable[int] = BoundedTable(1 << 20)
        # The tools of conversations that the provider keeps, by their last reply's id.
        self.thread_tools: BoundedTable[list[Json]] = BoundedTable(8 << 20)
        # The most tokens in each item of output, since a later request may send only its id.
        self.item_tokens: BoundedTable[int] = BoundedTable(16 << 20)
        # Whether a host accepts what `Format.prepare` adds to a request.
        self.takes_additions: BoundedTable[bool] = BoundedTable(1 << 20)

    def clear(self) -> None:
        for table in vars(self).values():
            table.clear()
