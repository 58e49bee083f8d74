"""Says which holds to renew. The ledger charges a hold in full once its lease has run out."""

import weakref
from collections.abc import Callable
from time import monotonic


class Lease:
    __slots__ = ("__weakref__", "id", "is_in_use", "period_s", "renew_at")

    def __init__(self, hold_id: str, lease_ms: int) -> None:
        self.id = hold_id
        # False while the next step is the program's, since an interrupted program never takes it.
        self.is_in_use = True
        self.period_s = lease_ms / 3000  # a third of the lease, so that one renewal may be missed
        self.renew_at = monotonic() + self.period_s


class Leases:
    """The leases of one caller's live holds. Threads may share it.

    It refers to them weakly, so a call that is lost without being ended is not renewed for ever.
    """

    def __init__(self, on_add: Callable[[], None] = lambda: None) -> None:
        self._on_add = on_add
        self._by_id: dict[str, weakref.ref[Lease]] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def __contains__(self, hold_id: str) -> bool:
        return hold_id in self._by_id

    def add(self, lease: Lease) -> None:
        self._by_id[lease.id] = weakref.ref(lease)
        self._on_add()

    def discard(self, hold_id: str) -> None:
        self._by_id.pop(hold_id, None)

    def clear(self) -> list[str]:
        """Returns the ids of the holds that it had."""
        forgotten, self._by_id = self._by_id, {}
        return list(forgotten)

    def due(self) -> list[str]:
        """The ids of the holds to renew now."""
        now, due = monotonic(), []
        for hold_id, reference in self._by_id.copy().items():
            if (lease := reference()) is None:
                self.discard(hold_id)
            elif lease.is_in_use and lease.renew_at <= now:
                lease.renew_at = now + lease.period_s
                due.append(hold_id)
        return due
