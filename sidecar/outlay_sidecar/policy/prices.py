"""The rules that an entry under `models` must meet beyond the type of each key."""

from fractions import Fraction

from outlay_sidecar.policy.document import Mistake, Node
from outlay_sidecar.policy.model import ModelSpec, PriceSpec
from outlay_sidecar.policy.schema import ModelEntry, PriceEntry


def read_models(entries: dict[str, ModelEntry], node: Node) -> dict[str, ModelSpec]:
    lines: dict[str, int] = {}
    for name in entries:
        if first := lines.get(name.lower()):
            raise Mistake(node[name].line, f"{name!r} differs only in case from line {first}")
        lines[name.lower()] = node[name].line
    return {name: _model(name, entry, node[name]) for name, entry in entries.items()}


def _model(name: str, entry: ModelEntry, node: Node) -> ModelSpec:
    if entry == ModelEntry():
        raise Mistake(node.line, f"model {name!r} says nothing; give it `like` or `usd_per_mtok`")
    standard = _prices(entry, node)
    service_tiers = {}
    for tier, prices in entry.service_tiers.items():
        if not prices.usd_per_mtok:
            raise Mistake(node["service_tiers"][tier].line, f"{tier} has no usd_per_mtok")
        service_tiers[tier.lower()] = _prices(prices, node["service_tiers"][tier])
    return ModelSpec(
        usd_per_mtok=standard.usd_per_mtok,
        tiers=standard.tiers,
        like=entry.like,
        service_tiers=service_tiers,
        usd_per_unit=dict(entry.usd_per_unit.items()),
        multiplier=entry.multiplier or Fraction(1),
        context_window=entry.context_window,
        max_output_tokens=entry.max_output_tokens,
    )


def _prices(entry: PriceEntry, node: Node) -> PriceSpec:
    if entry.usd_per_mtok:
        _check_complete(list(entry.usd_per_mtok), node["usd_per_mtok"])
    elif entry.tiers:
        raise Mistake(node["tiers"].line, "tiers need a usd_per_mtok for the input below them")
    tiers: dict[int, dict[str, Fraction]] = {}
    for index, tier in enumerate(entry.tiers):
        place = node["tiers"][index]
        if tier.above_input_tokens in tiers:
            raise Mistake(place.line, f"two tiers start above {tier.above_input_tokens:,} tokens")
        _check_complete(list(tier.usd_per_mtok), place["usd_per_mtok"])
        tiers[tier.above_input_tokens] = dict(tier.usd_per_mtok.items())
    return PriceSpec(dict(entry.usd_per_mtok.items()), tiers)


def _check_complete(kinds: list[str], node: Node) -> None:
    for kind in ("input", "output"):
        if kind not in kinds:
            raise Mistake(node.line, f"usd_per_mtok has no {kind}; write `{kind}: 0` if it is free")
