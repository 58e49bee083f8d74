"""Builds the Grafana dashboards. `python -m dashboards.generator` writes them."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.generator import calibration, exhaustion, health, spend

FOLDER = Path(__file__).parent.parent / "grafana"


def files() -> dict[Path, str]:
    built = [module.dashboard().build() for module in (spend, calibration, exhaustion, health)]
    return {
        FOLDER / f"{each.uid}.json": json.dumps(each, cls=JSONEncoder, indent=2) + "\n"
        for each in built
    }
