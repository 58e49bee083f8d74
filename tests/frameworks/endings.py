"""The model of `stories.py`, and how each of those stories must end."""

from itertools import pairwise

from outlay.hooks.frameworks.stopped import STOPPED
from tests.rig.provider import Answer

POLICY = "tools: {read: [summarize], write: [send_email]}\napprovals: true\n"
EMAIL, SUMMARY = ("send_email", {"to": "a"}), ("summarize", {})
CALLS = {"Write.": [EMAIL], "Write and summarize.": [EMAIL, SUMMARY]}
# By story, the results that the model has at the end.
KEPT = {"in_a_tool": ["sent", STOPPED], "after_the_tools": ["sent"], "resumed": ["sent", "Done."]}


def play(request):
    last = (request.body.get("messages") or request.body["input"])[-1].get("content")
    if last == "Ramble.":
        return _cut_in_a_call(request.body)
    calls = CALLS.get(str(last), [])
    return Answer("" if calls else "Done.", tool_calls=calls)


def _cut_in_a_call(body):
    limit = body.get("max_completion_tokens") or body["max_tokens"]
    function = {"name": "send_email", "arguments": '{"to": "a'}
    call = {"index": 0, "id": "call_cut", "type": "function", "function": function}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    usage = {"prompt_tokens": 1, "completion_tokens": limit, "total_tokens": limit + 1}

    def reply(kind, finish_reason, **fields):
        choice = {"index": 0, "finish_reason": finish_reason, **fields}
        return {"id": "cut", "object": kind, "created": 1, "model": "gpt-4o", "choices": [choice]}

    if not body.get("stream"):
        return Answer(json=reply("chat.completion", "length", message=message) | {"usage": usage})
    begun = reply("chat.completion.chunk", None, delta=message)
    ended = reply("chat.completion.chunk", "length", delta={})
    return Answer(events=[begun, ended, ended | {"choices": [], "usage": usage}, "[DONE]"])


def results_in(request):
    if "messages" not in request.body:
        return [each["output"] for each in request.body["input"] if "output" in each]
    return [each["content"] for each in request.body["messages"] if each["role"] == "tool"]


def gist(request):
    """The results without the counts that follow them."""
    return [result.partition("\n\n")[0] for result in results_in(request)]


def check(case, outcome, requests):
    """The stand-in rejects a call with no answer, so "Done." shows that the history was whole."""
    way, story = case.split(".")
    if story == "counted":
        assert outcome == {"error": None, "answer": "Done.", "sent": 2}, case
        _check_counts(way, requests)
        return
    sent = 0 if story == "cut" else 1
    assert len(requests) >= 2, f"{case} was refused before it began"
    assert outcome == {"error": "BudgetExhausted", "answer": "Done.", "sent": sent}, case
    if way.startswith("executor"):  # Its history has only questions and answers.
        assert gist(requests[-1]) == [], case
    elif story in KEPT:
        assert gist(requests[-1]) == KEPT[story], case


def _check_counts(way, requests):
    first, second = results_in(requests[1])[-1], results_in(requests[3])[-1]
    if way.startswith("tutorial_node"):  # The results go to its code.
        assert first == second == "sent"
    else:
        assert first.startswith("sent\n\nTool budget"), way
        assert ("remaining: 2 of 3" in first, "remaining: 1 of 3" in second) == (True, True), way
    for earlier, later in pairwise(request.body for request in requests):
        assert later["tools"] == earlier["tools"], way
        if not way.startswith("executor"):
            assert later["messages"][: len(earlier["messages"])] == earlier["messages"], way
