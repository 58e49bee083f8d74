"""Builds the Grafana dashboards. `python -m dashboards.generator` writes them."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.generator import calibration, exhaustion, health, spend

FOLDER = Path(__file__).parent.parent / "grafana"


def files() -> dict[Path, str]:
    dashboards = [_as_json(page.dashboard()) for page in (spend, calibration, exhaustion, health)]
    return {
        FOLDER / f"{dashboard['uid']}.json": json.dumps(dashboard, indent=2) + "\n"
        for dashboard in dashboards
    }


def _as_json(builder: Dashboard) -> Any:
    """Without the SDK's defaults that Grafana's schema lacks, or that would hide the links."""
    dashboard = json.loads(json.dumps(builder.build(), cls=JSONEncoder))
    for variable in dashboard["templating"]["list"]:
        del variable["auto"], variable["auto_min"], variable["auto_count"]
    for panel in dashboard["panels"]:
        panel["options"].pop("footer", None)
    for link in dashboard["links"]:
        del link["placement"]
    return dashboard
