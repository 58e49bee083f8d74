"""If a program's request extends its last one, so does the request that Outlay sends."""

import copy
import json
import random
from contextlib import closing

import pytest

from tests.formats.clients import anthropic_client, bedrock_client, google_client, openai_client
from tests.formats.exchanges import assistant, text, user
from tests.rig.provider import Answer
from tests.sdks import ways
from tests.sdks.ways import SCHEMA

# A reply of the greatest length costs $8, so a cap of $2 lowers every limit.
POLICY = f"""{ways.POLICY}
  amazon.nova-house: *house
  mistral.house: *house
  cohere.house: *house
tools: {{write: [pay]}}
"""
# The fields that ask for usage, or hold an output limit.
MAY_CHANGE = {
    *("stream_options", "max_tokens", "max_output_tokens"),
    *("generationConfig", "generation_config", "inferenceConfig"),
}


class Chat:
    """A program that talks in one format. Subclasses have the other formats."""

    connect = staticmethod(openai_client)
    field = "messages"
    head = {"tools": [{"type": "function", "function": {"name": "pay"}}]}

    def said(self, words):
        return user(words)

    def replied(self, words):
        return assistant(words)

    def called(self, call_id):
        call = {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": "{}"}}
        return {"role": "assistant", "tool_calls": [call]}

    def result(self, call_id, words):
        return {"role": "tool", "tool_call_id": call_id, "content": words}

    def continuing(self, turn):
        """If the provider keeps the conversation, the fields that point to it."""

    def send(self, client, body, stream):
        return client.chat.completions.create(model="house", stream=stream, **body)


class Responses(Chat):
    field = "input"
    head = {"instructions": "Be brief.", "tools": [{"type": "function", "name": "pay"}]}

    def called(self, call_id):
        return {"type": "function_call", "call_id": call_id, "name": "pay", "arguments": "{}"}

    def result(self, call_id, words):
        return {"type": "function_call_output", "call_id": call_id, "output": words}

    def send(self, client, body, stream):
        return client.responses.create(model="house", stream=stream, **body)


class StoredResponses(Responses):
    def continuing(self, turn):
        return {"previous_response_id": f"resp_{turn.id}"}


class Messages(Chat):
    connect = staticmethod(anthropic_client)
    head = {
        "system": "Be brief.",
        "tools": [{"name": "pay", "input_schema": SCHEMA}],
        "cache_control": {"type": "ephemeral"},
    }

    def called(self, call_id):
        return assistant([{"type": "tool_use", "id": call_id, "name": "pay", "input": {}}])

    def result(self, call_id, words):
        return user([{"type": "tool_result", "tool_use_id": call_id, "content": words}])

    def send(self, client, body, stream):
        return client.messages.create(
            model="house", max_tokens=8_000, messages=[], stream=stream, extra_body=body
        )


class Thread(Messages):
    head = Messages.head | {"thread": {"type": "create"}}

    def continuing(self, turn):
        return {"thread": {"type": "continue", "previous_message_id": f"msg_{turn.id}"}}


class Gemini(Chat):
    connect = staticmethod(google_client)
    field = "contents"
    head = {"tools": [{"functionDeclarations": [{"name": "pay"}]}]}

    def said(self, words):
        return {"role": "user", "parts": [{"text": words}]}

    def replied(self, words):
        return {"role": "model", "parts": [{"text": words}]}

    def called(self, call_id):
        return {"role": "model", "parts": [{"functionCall": {"name": "pay", "args": {}}}]}

    def result(self, call_id, words):
        response = {"name": "pay", "response": {"output": words}}
        return {"role": "user", "parts": [{"functionResponse": response}]}

    def send(self, client, body, stream):
        create = client.models.generate_content_stream if stream else client.models.generate_content
        config = {"http_options": {"extra_body": body}}
        return create(model="house", contents="replaced by the body", config=config)


class Interactions(Chat):
    connect = staticmethod(google_client)
    field = "input"
    head = {"system_instruction": "Be brief.", "tools": [{"type": "function", "name": "pay"}]}

    def said(self, words):
        return {"type": "user_input", "content": [text(words)]}

    def replied(self, words):
        return {"type": "model_output", "content": [text(words)]}

    def called(self, call_id):
        return {"type": "function_call", "id": call_id, "name": "pay", "arguments": {}}

    def result(self, call_id, words):
        return {"type": "function_result", "call_id": call_id, "result": words}

    def send(self, client, body, stream):
        return client.interactions.create(model="house", stream=stream, **body)


class StoredInteractions(Interactions):
    def continuing(self, turn):
        return {"previous_interaction_id": f"int_{turn.id}"}


class Converse(Chat):
    connect = staticmethod(bedrock_client)
    head = {"toolConfig": {"tools": [{"toolSpec": {"name": "pay", "inputSchema": {"json": {}}}}]}}

    def said(self, words):
        return user([{"text": words}])

    def replied(self, words):
        return assistant([{"text": words}])

    def called(self, call_id):
        return assistant([{"toolUse": {"toolUseId": call_id, "name": "pay", "input": {}}}])

    def result(self, call_id, words):
        return user([{"toolResult": {"toolUseId": call_id, "content": [{"text": words}]}}])

    def send(self, client, body, stream):
        if stream:
            return client.converse_stream(modelId="anthropic.claude-house", **body)["stream"]
        return client.converse(modelId="anthropic.claude-house", **body)


class Invoked:
    """Sends a vendor's own format through InvokeModel."""

    connect = staticmethod(bedrock_client)

    def send(self, client, body, stream):
        asked = {"modelId": self.model, "body": json.dumps(body)}
        if stream:
            return client.invoke_model_with_response_stream(**asked)["body"]
        return client.invoke_model(**asked)["body"].read()


class InvokedClaude(Invoked, Messages):
    model = "anthropic.claude-house"
    head = Messages.head | {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 8_000}


class InvokedNova(Invoked, Converse):
    model = "amazon.nova-house"


class InvokedMistral(Invoked, Chat):
    model = "mistral.house"


class InvokedCohere(Invoked, Chat):
    model = "cohere.house"
    field = "chat_history"
    head = {"message": "Go on.", "tools": [{"name": "pay"}]}


PROGRAMS = [
    *(Chat, Responses, StoredResponses, Messages, Thread, Gemini, Interactions, StoredInteractions),
    *(Converse, InvokedClaude, InvokedNova, InvokedMistral, InvokedCohere),
]


@pytest.mark.parametrize("kind", PROGRAMS, ids=lambda kind: kind.__name__)
def test_a_growing_conversation_is_sent_as_a_growing_conversation(kind, guarded, provider):
    program, chance = kind(), random.Random(kind.__name__)
    capped = {"max_writes": 50}
    sidecar = guarded(POLICY, **capped)
    # The guard starts again in the same run, and then in new runs with other limits.
    stages = [None, capped | {"run_id": sidecar.run_id}, {}, capped | {"max_cost": 2}]

    def words():
        return chance.choice(["Pay Ann. ", "预", "🙂", " "]) * chance.randrange(1, 40)

    body = program.head | {program.field: [program.said(words())]}
    with closing(program.connect(provider.url)) as client:
        for restart in stages:
            if restart is not None:
                guarded(via=sidecar, **restart)
            for calls_tool in chance.sample([True, True, False], 3):
                provider.queue(Answer(words(), tool_calls=[("pay", {})] * calls_tool))
                written, stream = copy.deepcopy(body), chance.random() < 0.5
                reply = program.send(client, body, stream)
                if stream:
                    list(reply)

                # Each body extends the last, so it is enough that each arrives as it was written.
                arrived = provider.requests[-1].body
                assert body == written
                assert without(arrived, {"model", "stream"}) == without(written)

                turn = provider.billed[-1]
                ids = [call_id for call_id, _, _ in turn.tool_calls]
                answer = program.result(ids[0], words()) if ids else program.said(words())
                if stored := program.continuing(turn):
                    body = body | stored | {program.field: [answer]}
                else:
                    output = program.called(ids[0]) if ids else program.replied(turn.text)
                    body = body | {program.field: [*body[program.field], output, answer]}

    assert provider.calls == 3 * len(stages)


def without(body, names=()):
    return {name: value for name, value in body.items() if name not in {*MAY_CHANGE, *names}}
