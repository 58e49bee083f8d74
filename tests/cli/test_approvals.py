import pytest

CONTEXT = {"scopes": [{"kind": "run", "id": "r1", "limits": {"max_writes": 0}}]}


@pytest.fixture
def waiting(ledger):
    sidecar = ledger("approvals: true")
    reason = "Two refunds\n\x1b[2Jare due"
    sidecar.send(
        "request_budget", id="a1", context=CONTEXT, effect="write", amount=2, reason=reason
    )
    return sidecar


def writes_left(sidecar):
    return sidecar.send("remaining", context=CONTEXT)["remaining"]["max_writes"]


def test_a_request_is_listed_with_its_reason_as_text(outlay, waiting):
    _, line = outlay("approvals").out.splitlines()
    assert line.split()[:2] == ["a1", "r1"]
    assert "2 writes" in line
    assert line.endswith(r"Two refunds\n\x1b[2Jare due")
    assert outlay("approvals", "--json").json["approvals"][0]["amount"] == 2


@pytest.mark.parametrize(
    ("command", "said", "left"),
    [
        (["approve"], "Approved 2 writes", 2),
        (["approve", "--amount", "1"], "Approved 1 write", 1),
        (["deny"], "Denied 2 writes", 0),
    ],
)
def test_a_verdict_ends_the_wait(outlay, waiting, command, said, left):
    assert outlay(*command, "a1", "--who", "ops", "--why", "checked").out == f"{said} for run r1.\n"
    assert writes_left(waiting) == left
    assert outlay("approvals").out == "No requests are pending.\n"
    assert "who: ops; why: checked" in outlay("show", "r1").out


def test_a_request_that_was_denied_cannot_be_approved(outlay, waiting):
    outlay("deny", "a1")
    result = outlay("approve", "a1")
    assert (result.exit_code, writes_left(waiting)) == (1, 0)
    assert "no longer pending" in result.err
