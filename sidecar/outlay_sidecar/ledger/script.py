"""The one Lua script, put together from its parts."""

import hashlib
from importlib.resources import files

# Later parts use the local functions of earlier ones.
_PARTS = (
    "includes/batch",
    "includes/tallies",
    "includes/audit",
    "includes/accounts",
    "includes/caps",
    "includes/refusals",
    "operations/reserve",
    "operations/settle",
    "operations/release",
    "operations/renew",
    "operations/charge",
    "operations/open",
    "operations/close",
    "operations/remaining",
    "operations/grant",
    "operations/approvals",
    "operations/due",
    "main",
)

# With this first line, a full or read-only server refuses the script before it writes anything.
SOURCE = b"#!lua\n" + b"".join(
    files("outlay_sidecar.ledger").joinpath(f"lua/{part}.lua").read_bytes() for part in _PARTS
)
SHA = hashlib.sha1(SOURCE, usedforsecurity=False).hexdigest()
