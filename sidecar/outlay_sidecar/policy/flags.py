"""Adds the lines of policy that `outlay run` takes as flags to a policy. A flag wins."""

from dataclasses import replace
from typing import Any

from outlay.errors import ConfigError
from outlay.protocol import Effect
from outlay_sidecar.policy.document import Node, PolicyError, read_document
from outlay_sidecar.policy.loader import policy_from
from outlay_sidecar.policy.model import Approvals, ModelSpec, Policy
from outlay_sidecar.schema.flags import PolicyFlags

_Tools = dict[Effect, list[str]]

# A flag adds to these keys of a model's entry, and replaces any other.
_MERGED_KEYS = ("usd_per_unit", "service_tiers")


def with_flags(policy: Policy, flags: PolicyFlags) -> Policy:
    models = dict(policy.models)
    for text in flags.models:
        _add_models(models, text)
    policy = replace(policy, models=models, tools=_merged_tools(policy.tools, flags.tools))
    if flags.max_wait_ms is not None:
        given = _read("--max-wait-ms", "max_wait_ms", _text(flags.max_wait_ms))
        policy = replace(policy, max_wait_ms=given.max_wait_ms)
    if flags.approvals and not policy.approvals:
        policy = replace(policy, approvals=Approvals())
    return policy


def _merged_tools(in_policy: _Tools, given: _Tools) -> _Tools:
    flagged: dict[str, Effect] = {}
    for effect, texts in given.items():
        flag, entry = f"--{effect}-tool", Node({effect: Node(list(map(_text, texts)), 1)}, 1)
        for glob in _read(flag, "tools", entry).tools[effect]:
            if flagged.setdefault(glob, effect) != effect:
                raise ConfigError(f"{flag}: {glob!r} is both {flagged[glob]} and {effect}")
    effects = {glob: effect for effect, globs in in_policy.items() for glob in globs}
    tools: _Tools = {}
    for glob, effect in (effects | flagged).items():
        tools.setdefault(effect, []).append(glob)
    return tools


def _add_models(models: dict[str, ModelSpec], text: str) -> None:
    try:
        root = read_document(text.encode(errors="surrogateescape"))
    except PolicyError as error:
        raise ConfigError(f"--models: {error}") from None
    if not (root and isinstance(root.value, dict)):
        raise ConfigError("--models takes entries of `models`, as in '{my-model: {like: gpt-4o}}'")
    for name, given in _read("--models", "models", root).models.items():
        known = next((each for each in models if each.lower() == name.lower()), name)
        spec, keys = models.get(known, ModelSpec()), root[name].value
        assert isinstance(keys, dict)
        changes: dict[str, Any] = {key: getattr(given, key) for key in keys}
        changes |= {key: getattr(spec, key) | getattr(given, key) for key in _MERGED_KEYS}
        models[known] = replace(spec, **changes)


def _text(value: str) -> Node:
    return Node(value, 1, quoted=True)


def _read(flag: str, key: str, value: Node) -> Policy:
    """Reads a flag as a policy with one key, so that it is checked as the file would be."""
    try:
        return policy_from(Node({key: value}, 1))
    except PolicyError as error:
        raise ConfigError(f"{flag}: {str(error).removeprefix(f'{key}: ')}") from None
