"""A refusal arrives as itself, and is not retried, under SDKs that have no hook of their own."""

import itertools

import pytest

from tests.libraries.stage import SDKS, calls, case, play, times_refused
from tests.rig.provider import Answer

NAMES = """
    ai21 azure cerebras fireworks groq huggingface langchain-groq langchain-mistralai mistral
    openrouter perplexity portkey portkey-prompt together writer
""".split()  # noqa: SIM905
WITHOUT_TOOLS = ("portkey-prompt", "writer")  # These reach only the endpoint that completes text.
WAYS = list(itertools.product(("blocking", "awaiting"), (False, True)))
# The model's reply, the run's limits, and how many requests reach the provider.
REFUSALS = {
    "unsent": (Answer(), {"max_cost": 0}, 0),
    "cut": (Answer(output_tokens=4000), {"max_cost": 2}, 1),
    "withheld": (calls(("send_email", {})), {"max_writes": 0}, 1),
}


@pytest.fixture(scope="module")
def played(redis_server, tmp_path_factory):
    cases = {
        f"{sdk}-{kind}-{way}-{stream}": case(way, *3 * [reply], arguments=(sdk, stream), **limits)
        for sdk in NAMES
        for kind, (reply, limits, _) in REFUSALS.items()
        for way, stream in WAYS
    }
    cases["other"] = case("other_endpoint", max_cost=0)
    return play(SDKS, "sdks_program.py", cases, redis_server, tmp_path_factory.mktemp("home"))


@pytest.mark.parametrize(
    ("sdk", "kind"),
    [
        (sdk, kind)
        for sdk, kind in itertools.product(NAMES, REFUSALS)
        if not (kind == "withheld" and sdk in WITHOUT_TOOLS)
    ],
)
def test_a_refusal_arrives_as_itself_the_first_time(played, sdk, kind):
    for way, stream in WAYS:
        each = played[f"{sdk}-{kind}-{way}-{stream}"]
        assert each.outcome.get("error") == "BudgetExhausted", (way, stream, each.outcome)
        assert len(each.requests) == REFUSALS[kind][2]
        assert kind == "cut" or times_refused(each) == 1


def test_such_an_sdks_other_endpoints_are_plain_http(played):
    assert played["other"].outcome["answer"] == {"object": "list", "data": []}
