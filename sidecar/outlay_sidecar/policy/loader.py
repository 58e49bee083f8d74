"""From the text of a policy to a checked Policy."""

import re
from pathlib import Path
from typing import Any

from outlay.errors import ConfigError
from outlay.protocol import Effect
from outlay_sidecar.policy.binding import bind_policy
from outlay_sidecar.policy.budgets import check_attribute, read_budgets
from outlay_sidecar.policy.document import MAX_POLICY_BYTES, Mistake, Node, read_document
from outlay_sidecar.policy.model import Approvals, Policy
from outlay_sidecar.policy.prices import read_models
from outlay_sidecar.policy.schema import ApprovalsEntry, Ceilings, Settings

_WEBHOOK = re.compile(r"https?://[^\s/?#]+\S*")
# These differ between the calls of one run, whose counters must share a shard.
_VARY_WITHIN_A_RUN = ("model", "provider", "agent", "name")


def load_policy(path: Path | str) -> Policy:
    return parse_policy(read_policy_file(Path(path)), origin=str(path))


def read_policy_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the policy {path}: {error.strerror}") from None


def parse_policy(text: str | bytes, origin: str = "policy") -> Policy:
    try:
        root = read_document(text)
        return _policy(root) if root else Policy()
    except Mistake as mistake:
        raise ConfigError(f"{origin}, line {mistake.line}: {mistake}") from None


def _policy(root: Node) -> Policy:
    written = bind_policy(root)
    if written.shard_by:
        _check_shard_attribute(written.shard_by, root["shard_by"])
    for index, key in enumerate(written.trust_baggage):
        check_attribute(key, root["trust_baggage"][index])
    for index, host in enumerate(written.propagate_to):
        if "/" in host:
            cause = f"propagate_to takes hosts like billing.internal, not the URL {host!r}"
            raise Mistake(root["propagate_to"][index].line, cause)
    _check_tools(written.tools, root["tools"])
    return Policy(
        budgets=tuple(read_budgets(written.budgets, root["budgets"], written.shard_by)),
        models=read_models(written.models, root["models"]),
        tools=written.tools,
        approvals=_approvals(written.approvals, root["approvals"]),
        trust_baggage=tuple(written.trust_baggage),
        propagate_to=tuple(written.propagate_to),
        unbounded_hold_nanos=_unbounded_hold(written.unbounded_hold, root["unbounded_hold"]),
        **_given(written, Settings.__struct_fields__),
    )


def _check_shard_attribute(name: str, node: Node) -> None:
    check_attribute(name, node)
    if name in _VARY_WITHIN_A_RUN:
        raise Mistake(node.line, f"{name} changes within a run; shard by something like tenant")


def _check_tools(tools: dict[Effect, list[str]], node: Node) -> None:
    effects: dict[str, Effect] = {}
    for effect, globs in tools.items():
        for index, glob in enumerate(globs):
            if effects.setdefault(glob, effect) != effect:
                cause = f"{glob!r} is both {effects[glob]} and {effect}"
                raise Mistake(node[effect][index].line, cause)


def _unbounded_hold(nanos: int | None, node: Node) -> int | None:
    if nanos == 0:
        raise Mistake(node.line, "an unbounded_hold of 0 would let such calls past every cap")
    return nanos


def _approvals(entry: ApprovalsEntry | bool, node: Node) -> Approvals | None:
    if isinstance(entry, bool):
        return Approvals() if entry else None
    if entry.webhook is not None and not _WEBHOOK.fullmatch(entry.webhook):
        # The address is left out of the message, since it often holds a secret.
        raise Mistake(node["webhook"].line, "webhook must be an http:// or https:// URL")
    given = _given(entry, ("timeout_ms", "webhook"))
    ceilings = _given(entry.auto_approve_up_to or Ceilings(), Ceilings.__struct_fields__)
    return Approvals(**given, auto_approve_up_to=ceilings)


def _given(entry: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(entry, name)) is not None}
