import gc

import pytest

from outlay_sidecar.cli.client import connect

ESCAPES = "[bold]x\x1b]0;owned\x07\x9b2J\r\n\u202e"


def run(run_id="r1", **fields):
    return {"kind": "run", "id": run_id, **fields}


def subagent(name, **fields):
    return {"kind": "subagent", "id": name, "name": name, **fields}


def test_show_draws_the_tree_with_each_agent_s_spend_to_the_nano_dollar(outlay, ledger):
    sidecar = ledger()
    root = run(limits={"max_cost_nanos": 2 * 10**9})
    reader = subagent("reader", limits={"max_model_requests": 1})
    sidecar.call(root)
    sidecar.call(root, subagent("planner"))
    sidecar.call(root, subagent("planner"), reader)
    assert sidecar.call(root, subagent("planner"), reader) == "exhausted"

    shown = outlay("show", "r1")
    tree = shown.out.split("\n\n")[1].splitlines()[1:]
    assert [line.split("  ")[0] or line[:21] for line in tree] == [
        "run r1",
        "└─ subagent planner",
        "   └─ subagent reader",
    ]
    assert tree[0].split()[3:] == [
        "$0.024750021",
        "3",
        "21",
        "1,650",
        "0",
        "0",
        "max_cost",
        "$2.00",
    ]
    assert "$0.016500014" in tree[1]
    assert "budget_exhausted" in tree[2]
    assert "house; $0.008250007, 7 input tokens, 550 output tokens" in shown.out
    assert "max_model_requests 1 (subagent), would reach 2" in " ".join(shown.row("refused"))
    assert outlay("show", "r1", "--json").json == sidecar.run("r1")


def test_a_cost_that_is_not_exact_is_marked(outlay, ledger):
    sidecar = ledger()
    sidecar.call(run("unsettled"), usage=False)
    sidecar.call(run("unpriced"), model="no-such-model")
    listed = outlay("runs")
    assert "<=$0.008250007" in listed.row("unsettled")
    assert "$0.00+?" in listed.row("unpriced")
    assert "worst case" in outlay("show", "unsettled").out
    assert "leaves out 1 model request with no known price" in outlay("show", "unpriced").out


def test_runs_can_be_filtered(outlay, ledger):
    sidecar = ledger()
    assert outlay("runs").out == "No runs are recorded.\n"
    sidecar.call(run("a"), service="desk")
    sidecar.call(run("b", limits={"max_model_requests": 0}), service="lab")

    def ids(*flags):
        return sorted(each["id"] for each in outlay("runs", "--json", *flags).json["runs"])

    assert ids() == ["a", "b"]
    assert ids("--service", "desk") == ["a"]
    assert ids("--status", "budget_exhausted") == ["b"]
    assert len(ids("--limit", "1")) == 1
    assert outlay("runs", "--status", "nope").exit_code == 2


@pytest.mark.parametrize("run_id", ["team/a b?c#d%2F", "..", "x" * 256, "日本語"])
def test_any_id_can_be_listed_whole_and_shown(outlay, ledger, run_id):
    ledger().call(run(run_id))
    assert run_id in outlay("runs").out
    assert outlay("show", run_id, "--json").json["id"] == run_id


def test_text_from_agents_stays_text(outlay, ledger):
    scopes = run(attributes={"tenant": ESCAPES}), subagent(ESCAPES)
    ledger().call(*scopes, service=ESCAPES, model=ESCAPES)
    for command in (["runs"], ["show", "r1"], ["show", "r1", "--json"], ["show", ESCAPES[:12]]):
        result = outlay(*command)
        assert "[bold]x" in result.out + result.err
        assert (result.out + result.err).replace("\n", "").isprintable()


def test_an_unknown_run_is_named(outlay, ledger):
    ledger()
    result = outlay("show", "nope")
    assert (result.exit_code, result.out) == (1, "")
    assert "'nope'" in result.err


def test_reading_takes_the_admin_token(outlay, ledger, monkeypatch):
    ledger(token="agent-token")
    monkeypatch.setenv("OUTLAY_TOKEN", "agent-token")
    monkeypatch.delenv("OUTLAY_ADMIN_TOKEN")
    result = outlay("runs")
    assert result.exit_code == 1
    assert "OUTLAY_ADMIN_TOKEN" in result.err


# httpcore2 does not close a Unix socket that it fails to connect.
@pytest.mark.filterwarnings("ignore:unclosed <socket.socket:ResourceWarning")
def test_a_wrong_address_is_explained(outlay, provider, monkeypatch):
    for url, exit_code, cause in [
        ("localhost:7878", 2, "OUTLAY_URL must look like"),
        ("unix:///nowhere", 1, "does not answer"),
        (provider.url, 1, "not lead to an Outlay sidecar"),
    ]:
        monkeypatch.setenv("OUTLAY_URL", url)
        result = outlay("runs")
        assert result.exit_code == exit_code
        assert cause in result.err
    gc.collect()  # while that filter still applies


def test_without_a_sidecar_commands_use_the_embedded_store(outlay):
    with connect() as client:
        client.post("/v1/open", json={"context": {"scopes": [run()]}}).raise_for_status()
    assert outlay("show", "r1", "--json").json["spent"]["turns"] == 1
