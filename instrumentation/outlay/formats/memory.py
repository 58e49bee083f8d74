"""A table that forgets its oldest entries to stay within a size."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")

ENTRY_BYTES = 512  # roughly what an entry costs before its content


class Memory(Generic[Value]):
    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self.clear()
        # Another thread may be halfway through a change at the moment of a fork.
        os.register_at_fork(after_in_child=self._recover)

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self.used_bytes = 0

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: Hashable, value: Value, size: int = 0, replaces: Hashable = None) -> None:
        size += ENTRY_BYTES
        if size > self._capacity_bytes:
            return
        with self._lock:
            for old in (key, replaces):
                if entry := self._entries.pop(old, None):
                    self.used_bytes -= entry[1]
            self._entries[key] = value, size
            self.used_bytes += size
            while self.used_bytes > self._capacity_bytes:
                self.used_bytes -= self._entries.popitem(last=False)[1][1]

    def _recover(self) -> None:
        if self._lock.locked():
            self.clear()
