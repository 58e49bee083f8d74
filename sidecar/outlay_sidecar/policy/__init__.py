"""The policy file: reading it, checking it, and following its changes."""

from outlay_sidecar.policy.flags import with_flags
from outlay_sidecar.policy.loader import load_policy, parse_policy
from outlay_sidecar.policy.model import Approvals, Budget, ModelSpec, Policy
from outlay_sidecar.policy.source import PolicySource

__all__ = [
    "Approvals",
    "Budget",
    "ModelSpec",
    "Policy",
    "PolicySource",
    "load_policy",
    "parse_policy",
    "with_flags",
]
