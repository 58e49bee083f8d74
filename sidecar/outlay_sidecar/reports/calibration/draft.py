"""Writes the recommended caps as a policy."""

import glob
import json
from fnmatch import fnmatchcase
from typing import NamedTuple

from outlay.errors import ConfigError
from outlay.money import format_usd
from outlay_sidecar.policy import parse_policy
from outlay_sidecar.policy.document import MAX_POLICY_BYTES
from outlay_sidecar.policy.schema import MAX_BUDGETS
from outlay_sidecar.reports.calibration import wording
from outlay_sidecar.reports.calibration.runs import COST
from outlay_sidecar.reports.calibration.study import ServiceAdvice, Study
from outlay_sidecar.reports.formatting import printable
from outlay_sidecar.schema.wording import limit_name

_HEADER = """\
# Recommended from the runs of {period}.
# Keep the `models` and `tools` that those runs were recorded with.
budgets:
"""


class Draft(NamedTuple):
    text: str  # empty if no service has a budget
    left_out: list[str]  # a sentence for each service that has none


def draft_policy(study: Study) -> Draft:
    text, budgets, left_out = _HEADER.format(period=study.period), 0, []
    room = MAX_POLICY_BYTES - len(text)
    for group in study.groups:
        budget = _budget(group, study.min_runs)
        if not group.caps:
            why = f"too few successful runs ({group.runs:,} of {study.min_runs:,})"
        elif not _matches_service(budget, group.service):
            why = "a policy cannot spell its name"
        elif budgets == MAX_BUDGETS or len(budget.encode()) > room:
            why = "the policy is as large as one may be"
        else:
            text, budgets, room = text + budget, budgets + 1, room - len(budget.encode())
            continue
        left_out.append(f"No budget for {group.service!r}: {why}.")
    return Draft(text if budgets else "", left_out)


def _budget(group: ServiceAdvice, min_runs: int) -> str:
    lines = [
        *(f"# {printable(note)}" for note in (wording.conclusion(group, min_runs), *group.notes)),
        f"- name: {_quoted(group.service + '-run')}",
        "  scope: run",
        f"  match: {{service.name: {_quoted(glob.escape(group.service))}}}",
    ]
    for limit, cap in group.caps.items():
        value = format_usd(cap).removeprefix("$").replace(",", "") if limit == COST else cap
        lines.append(f"  {limit_name(limit)}: {value}")
    return "".join(f"  {line}\n" for line in lines)


def _quoted(text: str) -> str:
    """Quote text for YAML, which reads any JSON string."""
    return json.dumps(text, ensure_ascii=False)


def _matches_service(budget: str, service: str) -> bool:
    """Load the budget to find out, since a policy refuses some names and normalises others."""
    try:
        [loaded] = parse_policy("budgets:\n" + budget).budgets
    except ConfigError:
        return False
    return fnmatchcase(service, loaded.match["service.name"][0])
