"""Renders a study as one HTML file that loads nothing and runs no script."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from outlay_sidecar.cli.output import plain
from outlay_sidecar.reports.calibration import wording
from outlay_sidecar.reports.calibration.draft import draft_policy
from outlay_sidecar.reports.calibration.plots import plot_of
from outlay_sidecar.reports.calibration.runs import ServiceRuns
from outlay_sidecar.reports.calibration.study import Study
from outlay_sidecar.schema.wording import limit_name

_MOST_PLOTTED = 100  # services; the plots of each are some 30 KB

# In the order that they are shown.
_TITLES = {
    "max_cost_nanos": "Cost",
    "max_model_requests": "Model requests",
    "max_writes": "Writes",
    "max_destructive": "Destructive calls",
    "max_input_tokens": "Input tokens",
    "max_output_tokens": "Output tokens",
    "max_turns": "Turns",
    "max_wall_ms": "Wall time",
}


def render_report(study: Study, services: Mapping[str, ServiceRuns]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"plain": plain, "limit_name": limit_name}
    return templates.get_template("report.html").render(
        study=study,
        services=services,
        draft=draft_policy(study),
        most_plotted=_MOST_PLOTTED,
        titles=_TITLES,
        wording=wording,
        plot_of=plot_of,
    )
