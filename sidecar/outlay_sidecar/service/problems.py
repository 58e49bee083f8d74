"""Where `rehearsal.py` still imports this name from."""

from outlay_sidecar.schema.messages import Rejected

__all__ = ["Rejected"]
