"""Key names. Those of one shard share a hash tag, so one script call may use them all."""

import hashlib
import json
import zlib
from functools import cache

FORMAT_KEY = "outlay:format"
SHARDS = 32
TALLIES = ("usage", "tools", "refusals", "runs")

# The hash field of a run's, thread's or standing budget's own account. Agents, and budgets that
# count apart, have further fields in the hash of the run or thread that they are in.
OWN_FIELD = "own"
ABOUT_PREFIX = "about:"
LINK_PREFIX = "link:"


def digest(*parts: object) -> str:
    """A short name for users' text, in which no two lists of parts run together."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()


class Shard:
    def __init__(self, number: int) -> None:
        self.number = number
        self._prefix = prefix = f"outlay:{{{number}}}:"
        self.leases = prefix + "leases"
        self.runs = prefix + "runs"
        self.open_runs = prefix + "open-runs"
        self.standing = prefix + "standing"
        self.pending = prefix + "pending-approvals"
        self.notices = prefix + "notices"
        self.repeats = prefix + "repeats"
        self.tallies = {name: f"{prefix}tally:{name}" for name in TALLIES}
        # In the order that `lua/main.lua` reads them.
        self.shared_keys = (
            *(self.leases, self.runs, self.open_runs, self.standing, self.pending, self.notices),
            *self.tallies.values(),
            self.repeats,
        )

    def scope(self, kind: str, scope_id: str) -> str:
        return f"{self._prefix}{kind}:{scope_id}"

    def standing_account(self, counter: str, window_name: str) -> str:
        return f"{self._prefix}standing:{counter}:{window_name}"

    def trail(self, account_key: str) -> str:
        return f"{self._prefix}audit:{account_key.removeprefix(self._prefix)}"

    def call(self, call_id: str) -> str:
        return f"{self._prefix}call:{call_id}"

    def grant(self, grant_id: str) -> str:
        return f"{self._prefix}grant:{grant_id}"

    def approval(self, approval_id: str) -> str:
        return f"{self._prefix}approval:{approval_id}"


@cache
def shard(number: int) -> Shard:
    return Shard(number)


def shard_of(value: str) -> Shard:
    return shard(zlib.crc32(value.encode()) % SHARDS)


def all_shards(shard_by: str | None) -> list[Shard]:
    return [shard(number) for number in range(SHARDS if shard_by else 1)]
