"""The ledger's Lua, put together from its parts as a Redis function library."""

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

_BODY = b"".join(
    files("outlay_sidecar.ledger").joinpath(f"lua/{part}.lua").read_bytes() for part in _PARTS
)

# Named after its code, so that two releases can share a ledger during an upgrade.
NAME = b"outlay_" + hashlib.sha256(_BODY).hexdigest()[:16].encode()
SOURCE = b"#!lua name=%s\n%s\nredis.register_function('%s', run_batch)" % (NAME, _BODY, NAME)
