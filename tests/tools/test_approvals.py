import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import outlay
from outlay.protocol import MAX_REASON_LENGTH
from tests.rig.programs import eventually
from tests.tools.support import APPROVALS, answer, pending, rows


def ask(*arguments):
    return json.loads(outlay.request_budget(*arguments))


@pytest.fixture
def meanwhile():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def message(**changes):
    context = {"scopes": [{"kind": "run", "id": "r", "limits": {"max_writes": 1}}]}
    return {"context": context, "effect": "write", "amount": 2, "reason": "More."} | changes


async def test_waiting_leaves_the_event_loop_free(guarded, spans):
    handle = guarded(APPROVALS, max_writes=0)
    waiting = asyncio.create_task(outlay.arequest_budget("A secret.", 5))
    request = await asyncio.to_thread(pending, handle)
    assert (request["run_id"], request["reason"]) == (handle.run_id, "A secret.")
    assert handle.record()["status"] == "awaiting_approval"

    answer(handle, "approve", amount=2, note="Two will do.")

    verdict = json.loads(await waiting)
    assert (verdict["budget"], verdict["note"]) == (
        {"cap": 2, "used": 0, "remaining": 2},
        "Two will do.",
    )
    assert handle.record()["status"] == "running"
    assert [row["who"] for row in rows(handle, "approval_decided")] == ["owner"]
    [span] = [span for span in spans.get_finished_spans() if span.name == "outlay.approval"]
    assert span.attributes["outlay.approval.status"] == "approved"
    assert "secret" not in span.to_json()


def test_a_denial_is_final(guarded, meanwhile):
    handle = guarded(APPROVALS, max_writes=0)
    denied = meanwhile(answer, handle, "deny")
    assert ask("More.")["status"] == "denied"

    late = handle.admin.post(f"/v1/approvals/{denied.result()['id']}/approve", json={"who": "x"})
    assert (late.status_code, outlay.remaining()["max_writes"]) == (409, 0)


def test_a_request_times_out(guarded):
    handle = guarded("approvals: {timeout_ms: 1}", max_writes=0)
    assert ask("More.")["status"] == "timed_out"
    assert (handle.record()["status"], outlay.remaining()["max_writes"]) == ("running", 0)


def test_the_policy_approves_up_to_its_ceiling(guarded):
    guarded(
        "approvals: {timeout_ms: 1, auto_approve_up_to: {max_writes: 5}}",
        max_writes=3,
        max_destructive=0,
    )
    assert ask("More.", 2)["budget"]["cap"] == 5
    assert ask("More.", 1)["status"] == "timed_out"
    assert ask("More.", 1, "destructive")["status"] == "timed_out"
    assert outlay.remaining() == {"max_writes": 5, "max_destructive": 0}


def test_approval_raises_only_the_caps_that_are_in_the_way(guarded):
    guarded("approvals: {auto_approve_up_to: {max_writes: 9}}", max_writes=3)
    with outlay.subagent("clerk", max_writes=0):
        assert ask("More.", 2)["budget"]["remaining"] == 2
    assert outlay.remaining()["max_writes"] == 3


@pytest.mark.parametrize(
    ("policy", "note"),
    [
        ("", "Approvals are off"),
        (APPROVALS, "no cap"),
        (APPROVALS + "budgets: [{name: all, scope: standing, max_writes: 0}]", "standing budget"),
    ],
)
def test_a_request_that_cannot_help_troubles_nobody(guarded, policy, note):
    guarded(policy)
    verdict = ask("More.")
    assert verdict["status"] == "denied"
    assert note in verdict["note"]


@pytest.mark.parametrize("arguments", [("",), ("a", 0), ("a", "2"), ("a", 10**7), ("a", 1, "read")])
def test_the_model_is_told_of_bad_arguments(guarded, arguments):
    guarded(APPROVALS, max_writes=0)
    assert ask(*arguments)["error"] == "InvalidArguments"


def test_the_reason_is_bounded(guarded):
    handle = guarded("approvals: {auto_approve_up_to: {max_writes: 1}}", max_writes=0)
    ask("é" * 1_000_000)
    assert rows(handle, "approval_requested")[0]["why"] == "é" * MAX_REASON_LENGTH
    too_long = message(id="a", reason="x" * (MAX_REASON_LENGTH + 1))
    assert handle.send("request_budget", **too_long)["error"] == "invalid"


@pytest.mark.parametrize("token", ["agents-token", None])
def test_an_agent_cannot_approve(sidecar, token):
    handle = sidecar(APPROVALS, token=token)
    handle.send("request_budget", **message(id="a"))
    assert handle.agent.post("/v1/approvals/a/approve", json={"who": "me"}).status_code in (
        401,
        403,
    )
    assert pending(handle)["id"] == "a"


def test_a_restarted_agent_rejoins_its_request_and_hears_a_missed_verdict_once(sidecar):
    handle = sidecar(APPROVALS)

    def file(request_id):
        approval = handle.send("request_budget", **message(id=request_id))
        return approval["id"], approval["status"]

    assert file("a") == file("b") == ("a", "pending")
    answer(handle, "approve")
    assert file("c") == ("a", "approved")
    assert file("d") == ("d", "pending")
    answer(handle, "deny")
    assert file("d") == ("d", "denied")
    assert file("e") == ("e", "pending")


def test_a_missed_approval_that_was_since_used_is_not_given_again(sidecar):
    handle = sidecar(APPROVALS)
    handle.send("request_budget", **message(id="a"))
    answer(handle, "approve")
    handle.send("charge_tool", context=message()["context"], id="t", tool="send", effect="write")
    assert handle.send("request_budget", **message(id="b"))["status"] == "pending"


def test_a_run_that_keeps_asking_is_denied(sidecar):
    handle = sidecar(APPROVALS)
    for number in range(20):
        handle.send("request_budget", **message(id=str(number)))
        answer(handle, "deny")
        handle.send("request_budget", **message(id=str(number)))
    assert "too often" in handle.send("request_budget", **message(id="last"))["note"]


def test_approving_twice_raises_the_cap_once(sidecar):
    handle = sidecar(APPROVALS)
    handle.send("request_budget", **message(id="a"))
    for _ in range(2):
        handle.admin.post("/v1/approvals/a/approve", json={"who": "owner"}).raise_for_status()
    assert handle.send("remaining", context=message()["context"])["tools"]["write"]["cap"] == 3


def test_waiting_outlasts_a_sidecar_restart(guarded, sidecar, meanwhile, monkeypatch, caplog):
    monkeypatch.setenv("OUTLAY_TIMEOUT", "1")
    handle = guarded(APPROVALS, max_writes=0)
    waiting = meanwhile(ask, "More.")
    eventually(lambda: "is waiting for more budget" in caplog.text)
    handle.stop()
    for _ in range(2):  # for longer than one poll may take
        with pytest.raises(outlay.SidecarUnavailable):
            outlay.remaining()

    answer(sidecar(APPROVALS, port=handle.port), "approve")

    assert waiting.result(60)["status"] == "approved"


def test_the_webhook_is_told_until_it_takes_the_notice(sidecar):
    notices = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(503 if len(notices) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=(0.02,), daemon=True).start()
        handle = sidecar(f"approvals: {{webhook: 'http://127.0.0.1:{hook.server_port}/'}}")
        handle.set_clock(2_000_000_000_000)
        request = handle.send("request_budget", **message(id="a", reason='<b>"More"</b>\n'))
        eventually(lambda: notices)
        handle.set_clock(2_000_000_060_000)
        eventually(lambda: len(notices) == 2)
        hook.shutdown()

    assert notices == 2 * [{"event": "approval_requested", "approval": request}]


def test_a_subagent_is_not_told_that_its_siblings_approval_is_its_own(guarded, meanwhile, caplog):
    handle = guarded(APPROVALS)
    first = meanwhile(outlay.subagent("first", max_writes=0).call, ask, "For the first.")
    pending(handle)
    second = meanwhile(outlay.subagent("second", max_writes=0).call, ask, "For the second.")
    eventually(lambda: caplog.text.count("is waiting for more budget") == 2)

    reasons = [answer(handle, "approve")["reason"] for _ in range(2)]

    assert reasons == ["For the first.", "For the second."]
    assert [each.result(60).value["budget"]["remaining"] for each in (first, second)] == [1, 1]
