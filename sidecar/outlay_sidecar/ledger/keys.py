"""The names of keys and hash fields.

All the keys of one shard share a hash tag, so that one Lua call may use them all on a Cluster.
"""

import hashlib
import json
from functools import cache
from typing import NamedTuple

FORMAT_KEY = "outlay:format"
ID_KEY = "outlay:id"
SHARDS = 32
TALLIES = ("usage", "tools", "refusals", "runs")

# A run, a thread and a standing budget's counter each have a hash, with their account in this
# field. The accounts of agents are further fields in the hash of the run or thread around them.
OWN_FIELD = "own"
# Before an account's field, this names its description.
ABOUT_PREFIX = "about:"
# Before the key of a nested run or thread, this names the field of the account that it is under.
LINK_PREFIX = "link:"


def digest(*parts: object) -> str:
    """A short name for users' text. Different lists of parts never spell the same input."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()


class Shard:
    """One part of the ledger, within which a decision is atomic. Its attributes are keys."""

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
        # Every Lua call gets these first, in the order in which `lua/main.lua` reads them.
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

    def launch(self, launch_id: str) -> str:
        return f"{self._prefix}launch:{launch_id}"

    def grant(self, grant_id: str) -> str:
        return f"{self._prefix}grant:{grant_id}"

    def approval(self, approval_id: str) -> str:
        return f"{self._prefix}approval:{approval_id}"


class Address(NamedTuple):
    """Where an account is stored. Other parts only compare these, or hand them back."""

    shard: Shard
    key: str
    field: str = OWN_FIELD


@cache
def shard(number: int) -> Shard:
    return Shard(number)
