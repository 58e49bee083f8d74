"""A support agent with three writes to spend. It needs no API key: a script plays the model.

    outlay run --policy examples/support_policy.yaml -- python examples/support_agent.py

It retries a refund that timed out, runs out of writes, and is given one more by the policy.
With --ask-a-person it asks for more than the policy gives, and waits for `outlay approve`.
With --crash it dies in its second write: start it again with the same --run-id to see the count.
"""

import argparse
import os

from openai import OpenAI
from stand_in_provider import Json, Reply, StandInProvider, in_order

import outlay

refunds_made: set[str] = set()  # the keys that the payment service has seen
crash_on_email = False


def get_order(order_id: str) -> str:
    return f"Order {order_id} arrived broken."


@outlay.tool(effect="write", key=lambda order_id: order_id)
def refund(order_id: str, idempotency_key: str) -> str:
    if idempotency_key in refunds_made:
        outlay.mark_duplicate()
        return "Already refunded, so this call is given back."
    refunds_made.add(idempotency_key)
    return "Timed out."  # though the money has moved


@outlay.tool(effect="write")
def send_email(to: str) -> str:
    if crash_on_email:
        print("The process dies here, in the middle of a write.", flush=True)
        os._exit(1)
    return f"Sent to {to}."


def describe(name: str, description: str, parameter: str) -> Json:
    parameters = {"type": "object", "properties": {parameter: {"type": "string"}}}
    return {"name": name, "description": description, "parameters": parameters}


TOOLS = [
    describe("get_order", "Look up an order.", "order_id"),
    describe("refund", "Refund an order.", "order_id"),
    describe("send_email", "Tell someone about the refund.", "to"),
    outlay.REQUEST_BUDGET_TOOL,
]
dispatch = outlay.dispatcher([get_order, refund, send_email])


def solve(client: OpenAI, ticket: str) -> str:
    messages: list[Json] = [{"role": "user", "content": ticket}]
    tools = [{"type": "function", "function": function} for function in TOOLS]
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.to_dict())
        for call in message.tool_calls:
            left = outlay.remaining().get("max_writes", "any")
            print(f"[{left} left] {call.function.name} {call.function.arguments}", flush=True)
            result = dispatch(call.function.name, call.function.arguments)
            print(f"    {result}", flush=True)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def model_script(extra_writes: int) -> list[Reply]:
    order = {"order_id": "A-17"}
    plan = [
        ("get_order", order),
        ("refund", order),
        ("refund", order),
        ("send_email", {"to": "customer@example.com"}),
        ("send_email", {"to": "warehouse@example.com"}),
        ("send_email", {"to": "carrier@example.com"}),
        ("request_budget", {"reason": "The carrier has to be told.", "amount": extra_writes}),
        ("send_email", {"to": "carrier@example.com"}),
        ("get_order", order),
    ]
    return [*(Reply(tool_calls=[call]) for call in plan), Reply("The ticket is closed.")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ask-a-person", action="store_true")
    parser.add_argument("--crash", action="store_true")
    options = parser.parse_args()
    crash_on_email = options.crash
    with StandInProvider(in_order(*model_script(3 if options.ask_a_person else 1))) as provider:
        print(solve(OpenAI(base_url=provider.base_url, api_key="none"), "Order A-17 is broken."))
