import os
import pty
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from outlay_sidecar.policy import parse_policy
from outlay_sidecar.policy.schema import MAX_BUDGETS
from outlay_sidecar.reports.calibration.draft import draft_policy
from outlay_sidecar.reports.calibration.runs import by_service
from outlay_sidecar.reports.calibration.study import study_of
from outlay_sidecar.schema.history import PastRun
from tests.calibration.agents import Tool

SPELLABLE = [
    *("a*", "a?", "a[bc]", "ab", "null", "x: y # z", 'say "hi" \\', "a, b", "<script>", "客服 🙂"),
    *("long" * 30 + "1", "long" * 30 + "2"),
]
UNSPELLABLE = ["red\x1b[31m", "two\nlines", "a\tb", " padded", "cafe\u0301", "", "n" * 256]


def test_each_budget_binds_its_own_service_and_no_other(fleet, outlay):
    agents = fleet()
    for service in SPELLABLE + UNSPELLABLE:
        agents.run(service=service)
    printed = outlay("calibrate", "--min-runs=1", "--print-policy")
    assert len(parse_policy(printed.out).budgets) == len(SPELLABLE)
    assert printed.err.count("cannot spell its name") == len(UNSPELLABLE)

    enforcing = fleet(printed.out)
    for number, service in enumerate(SPELLABLE):
        assert not enforcing.run(Tool(), service=service, run_id=f"r{number}")
        caps = enforcing.sidecar.run(f"r{number}")["caps"]
        assert [cap["budget"] for cap in caps] == [f"{service}-run"]


def test_names_stay_text_in_the_terminal(fleet, outlay):
    fleet().run(service="red\x1b[31m\n[bold]")
    printed = outlay("calibrate", "--what-if=max_writes=1").out
    assert printed.count(r"red\x1b[31m\n[bold]") == 2 and "\x1b" not in printed


def test_one_service_can_be_chosen(fleet, outlay):
    agents = fleet()
    agents.run(service="a")
    agents.run(service="b")
    [group] = outlay("calibrate", "--json", "--service", "b").json["groups"]
    assert group["service"] == "b"
    missing = outlay("calibrate", "--service", "c")
    assert missing.exit_code == 1 and "no run of 'c'" in missing.err


def test_an_empty_embedded_store(outlay, tmp_path):
    assert outlay("calibrate", "--json", "--what-if=max_cost=1").json["groups"] == []
    assert "No finished runs" in outlay("calibrate", "--html", tmp_path / "r.html").out
    assert "No runs finished" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--since 7", "not a period"),
        ("--since 0d", "not a period"),
        ("--since 9999999w", "at most 3650d"),
        ("--what-if 4", "not LIMIT=N"),
        ("--what-if max_write=4", "Did you mean max_writes?"),
        ("--what-if max_writes=-1", "whole number"),
        ("--what-if max_writes=1.5", "whole number"),
        ("--what-if max_cost=nan", "must be dollars"),
        ("--what-if max_writes=1 --what-if max_writes=2", "given twice"),
        ("--what-if max_cost=1 --cost-per-write 2", "needs a cap on tool calls"),
        ("--what-if max_writes=1 --cost-per-write -2", "is negative"),
        ("--print-policy --json", "only the policy"),
    ],
)
def test_bad_flags_are_named(outlay, flags, cause):
    refused = outlay("calibrate", *flags.split())
    assert refused.exit_code == 2 and cause in refused.err


def test_a_terminal_sees_progress_and_a_pipe_does_not(fleet, outlay):
    fleet().runs(3)
    assert outlay("calibrate").err == ""
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "outlay_sidecar", "calibrate"]
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env):
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb") as output:  # Linux ends it with EIO
            while chunk := output.read1():
                shown += chunk
    assert b"Reading runs" in shown and b"3/3" in shown


def test_a_policy_holds_as_many_services_as_it_may():
    now, nothing = datetime.now(UTC), (0,) * 8
    runs = [
        PastRun(f"s{number}", "ok", 0, nothing, nothing, 0, None, False, False, False)
        for number in range(MAX_BUDGETS + 1)
    ]
    draft = draft_policy(study_of(by_service(runs), now, now, min_runs=1))
    assert len(parse_policy(draft.text).budgets) == MAX_BUDGETS
    assert draft.left_out == ["No budget for 's999': the policy is as large as one may be."]
