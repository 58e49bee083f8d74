import json
import random

import pytest

from outlay.calls.framing import AwsEvents, ServerSentEvents
from tests.rig.provider_aws import frame

EVENTS = [{"text": {"number": number, "said": "é\n" * number}} for number in range(12)]


def server_sent(newline):
    lines = [f": note\nevent: x\ndata: {json.dumps(event)}\n\n" for event in EVENTS]
    return "".join(lines).replace("\n", newline).encode()


@pytest.mark.parametrize(
    ("framing_type", "content"),
    [(ServerSentEvents, server_sent(newline)) for newline in ("\n", "\r\n", "\r")]
    + [(AwsEvents, b"".join(map(frame, EVENTS)))],
    ids=["lf", "crlf", "cr", "aws"],
)
def test_events_are_found_wherever_the_bytes_are_cut(framing_type, content):
    for seed in range(200):
        chance, framing = random.Random(seed), framing_type()
        cuts = sorted(chance.sample(range(1, len(content)), chance.choice([1, 9, 300])))
        chunks = [content[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

        found = [event for chunk in chunks for event in framing.split(framing.complete(chunk))]

        assert b"".join(found) == content
        assert [framing.parse(event) for event in found] == EVENTS
