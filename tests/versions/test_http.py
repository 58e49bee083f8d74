"""The SDKs and HTTP libraries, at the lowest release of each range and below it.

Each way in the program makes two calls, one of them a stream.
"""

import os
from pathlib import Path

import pytest

from outlay.hooks import table
from tests.rig.programs import outlay_run
from tests.sdks.environments import python_with
from tests.sdks.ways import ANSWER, COST_NANOS, POLICY
from tests.versions.ranges import RANGES, lowest

# The libraries of one group can be installed together.
LOWEST = [
    "httpx requests urllib3 aiohttp websockets openai botocore",
    "httpx2 anthropic google-genai aiobotocore",
]
TOO_OLD = [
    "httpx==0.22.0 requests==2.28.2 urllib3==1.25.11 aiohttp==3.9.5 websockets==12.0 "
    "botocore==1.34.162",
    "openai==1.59.9 anthropic==0.48.0 google-genai==1.20.0 aiobotocore==2.23.0",
]


def way_of(requirement):
    return requirement.partition("=")[0].removesuffix("-genai")


@pytest.fixture
def run(sidecar, provider):
    """Runs the program, and gives how each way ended, its log, and the run's record."""
    ledger, provider.script = sidecar(POLICY), ANSWER

    def run(python, ways, *flags):
        run_id = os.urandom(4).hex()
        command = [python, Path(__file__).with_name("http_program.py"), *ways]
        variables = provider.env | ledger.env
        done = outlay_run(["--run-id", run_id, *flags], command, variables, check=True)
        endings = dict(line.split(" ", 1) for line in done.stdout.splitlines())
        assert list(endings) == ways
        return endings, done.stderr, ledger.run(run_id)

    return run


def test_the_groups_have_every_library_with_a_range():
    rows = table.HTTP_LIBRARIES + table.SDKS
    assert set(" ".join(LOWEST).split()) == {row.distribution for row in rows if row.versions}


@pytest.mark.parametrize("group", LOWEST)
def test_the_lowest_releases_are_charged_as_billed_and_stopped_at_the_cap(group, run, provider):
    python, ways = python_with(*map(lowest, group.split())), list(map(way_of, group.split()))
    metered = [way for way in ways if way != "websockets"]

    endings, log, record = run(python, metered, "--max-cost", "1")
    assert endings == dict.fromkeys(metered, "ok")
    assert "cannot enforce" not in log
    assert provider.calls == 2 * len(metered)
    assert (record["spent"]["cost_nanos"], record["upper_bound"]) == (
        provider.calls * COST_NANOS,
        False,
    )

    provider.requests.clear()
    endings, _, _ = run(python, ways, "--max-model-requests", "0")
    assert {ending.split()[0] for ending in endings.values()} == {"BudgetExhausted"}
    assert provider.requests == []


@pytest.mark.parametrize("group", TOO_OLD)
def test_below_its_range_a_librarys_model_calls_are_refused_under_a_limit(group, run, provider):
    requirements = group.split()
    endings, log, _ = run(
        python_with(*requirements), list(map(way_of, requirements)), "--max-cost", "1"
    )

    for requirement in requirements:
        name, version = requirement.split("==")
        ending = endings[way_of(requirement)]
        assert ending.startswith("BudgetUnenforceable")
        assert f"with {name} {version}" in ending
        assert f"pip install '{name}{RANGES[name]}'" in ending
        assert log.count(f"with {name} {version}") == 1
    assert provider.requests == []


def test_below_its_range_a_library_carries_other_traffic_under_a_limit(run, provider):
    endings, _, _ = run(python_with(*TOO_OLD[0].split()), ["others"], "--max-cost", "0")

    assert endings == {"others": "ok"}
    assert len(provider.requests) == 17


def test_below_its_range_a_library_works_where_nothing_is_limited(run, provider):
    ways = ["httpx", "requests", "aiohttp", "botocore"]
    endings, _, _ = run(python_with(*TOO_OLD[0].split()), ways)

    assert endings == dict.fromkeys(ways, "ok")
    assert provider.calls == 8
