"""Real providers' replies, replayed through the real SDKs. `pytest -s` prints the figures."""

import base64
import gzip
import json
import os
import statistics
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote

import pytest

from outlay.calls import holds
from tests.formats.clients import anthropic_client, bedrock_client, google_client, openai_client
from tests.rig.provider import Answer

BESIDE_CHECKOUT = Path(__file__).parents[3] / "shared/recordings/exchanges.jsonl.gz"
RECORDINGS = Path(os.environ.get("TEST_RECORDINGS", BESIDE_CHECKOUT))
pytestmark = pytest.mark.skipif(not RECORDINGS.exists(), reason="there are no recordings to replay")

# No limit applies, so that a model with no price, or a call with no bound, is still recorded.
POLICY = "{audit_rows: 2000, tools: {read: ['*']}}"


def as_boto_arguments(value):
    """boto3 takes bytes where the wire has base64."""
    if isinstance(value, list):
        return [as_boto_arguments(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: base64.b64decode(item) if key == "bytes" else as_boto_arguments(item)
        for key, item in value.items()
    }


class Sender:
    def __init__(self, url, stack):
        self.openai = stack.enter_context(openai_client(url))
        self.anthropic = stack.enter_context(anthropic_client(url))
        self.google = stack.enter_context(google_client(url))
        self.bedrock = bedrock_client(url)
        stack.callback(self.bedrock.close)

    def send(self, recording):
        """Sends the recorded body as it is, and reads the reply to its end."""
        body, path, streamed = recording["request"], recording["path"], "sse" in recording
        match recording["format"]:
            case "openai_chat":
                reply = self.openai.chat.completions.create(**body)
            case "openai_responses":
                reply = self.openai.responses.create(stream=streamed, extra_body=body)
            case "openai_embeddings":
                reply = self.openai.embeddings.create(**body)
            case "anthropic_messages":
                named = {name: body[name] for name in ("model", "max_tokens", "messages")}
                reply = self.anthropic.beta.messages.create(
                    **named, stream=streamed, extra_body=body
                )
            case "gemini":
                models = self.google.models
                create = models.generate_content_stream if streamed else models.generate_content
                config = {"http_options": {"extra_body": body}}
                model = path.rpartition("/")[2].partition(":")[0]
                reply = create(model=model, contents="replaced by the body", config=config)
            case "bedrock_converse":
                model = unquote(path.split("/")[2])
                reply = self.bedrock.converse(modelId=model, **as_boto_arguments(body))
        return list(reply) if streamed else reply


def answer_of(recording):
    if "sse" not in recording:
        return Answer(json=recording["json"])
    return Answer(json=recording["sse"].encode(), headers={"content-type": "text/event-stream"})


@pytest.mark.filterwarnings("ignore")  # of retired models
def test_every_recording_is_counted_exactly_and_billed_within_its_hold(
    guarded, provider, monkeypatch
):
    run, taken, reserve = guarded(POLICY), [], holds.reserve

    async def watched_reserve(mode, caller, demand, *arguments, **options):
        hold = await reserve(mode, caller, demand, *arguments, **options)
        taken.append((demand, hold))
        return hold

    monkeypatch.setattr(holds, "reserve", watched_reserve)
    with gzip.open(RECORDINGS) as lines:
        recordings = [json.loads(line) for line in lines]
    with ExitStack() as stack:
        sender = Sender(provider.url, stack)
        for recording in recordings:
            provider.queue(answer_of(recording))
            sender.send(recording)
            assert provider.requests[-1].body.items() >= recording["request"].items()

    record = run.record()
    rows = [row for row in record["audit"] if row["event"] == "model_call"]
    assert len(rows) == len(taken) == len(recordings)
    unbounded, hidden, ratios, unpriced = 0, 0, [], set()
    for recording, row, (demand, hold) in zip(recordings, rows, taken, strict=True):
        source, used = recording["source"], recording["usage"]
        assert {name: row["amounts"].get(name, 0) for name in used} == used, source
        assert not row.get("upper_bound"), source
        if "unbounded" in demand:
            unbounded += 1
            continue
        if hold.cost_nanos is None:
            unpriced.add(demand["model"])
        else:
            assert row["amounts"].get("cost_nanos", 0) <= hold.cost_nanos, source
        if demand.get("hidden_input"):
            hidden += 1
        elif used["input_tokens"]:
            assert used["input_tokens"] <= demand["input_tokens"], source
            ratios.append(demand["input_tokens"] / used["input_tokens"])
    print(
        f"\n{len(recordings)} replayed: {unbounded} with no bound, {hidden} held at the context "
        f"window; the others' hold / bill on input has median {statistics.median(ratios):.2f} "
        f"and least {min(ratios):.3f}; models with no price: {sorted(unpriced)}"
    )
