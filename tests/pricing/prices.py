from datetime import UTC, datetime
from decimal import Decimal

from outlay_sidecar.policy import parse_policy
from outlay_sidecar.pricing import Catalog
from outlay_sidecar.schema.billing import Demand

NOW = datetime(2027, 1, 2, 12, 10, tzinfo=UTC)
MILLION = 10**6


def catalog(models="{}", at=NOW):
    return Catalog(parse_policy(f"models: {models}").models, clock=at.timestamp)


def quote(model, input_tokens=1000, output_limit=100, provider="openai", models="{}", **demand):
    demand = Demand(provider, model, input_tokens, output_limit=output_limit, **demand)
    return catalog(models).quote(demand)


def usd(bill):
    return f"{(Decimal(bill.cost_nanos) / 10**9).normalize():f}"
