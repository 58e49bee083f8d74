"""Simulated agents, which speak the sidecar's HTTP API, and a reader for `/metrics`."""

import uuid
from functools import cached_property

from prometheus_client.parser import text_string_to_metric_families

# A token in costs a microdollar, and a token out two.
MODELS = """
models:
  "*":
    usd_per_mtok: {input: 1, output: 2}
    context_window: 1000000
    max_output_tokens: 100000
"""


class Agent:
    """One run of one service."""

    def __init__(self, sidecar, service="support", attributes=None, process=False, **limits):
        self.sidecar = sidecar
        self.id = uuid.uuid4().hex
        run = {"kind": "run", "id": self.id, "limits": limits, "process": process}
        self.context = {
            "scopes": [run],
            "resource": {"service.name": service, **(attributes or {})},
        }

    def ask(self, op, **body):
        return self.sidecar.send(op, context=self.context, **body)

    def reserve(self, tokens_in=1000, tokens_out=100, model="small", demand=None, **body):
        """The call's id, and the decision."""
        call = uuid.uuid4().hex
        demand = {"input_tokens": tokens_in, "output_limit": tokens_out, **(demand or {})}
        demand |= {"provider": "house", "model": model}
        return call, self.ask("reserve", id=call, demand=demand, **body)["decision"]

    def settle(self, call, tokens_in, tokens_out):
        usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        self.sidecar.send("settle", id=call, usage=usage)

    def call(self, tokens_in=1000, tokens_out=100, **more):
        call, decision = self.reserve(tokens_in, tokens_out, **more)
        if decision == "granted":
            self.settle(call, tokens_in, tokens_out)
        return decision

    def write(self, tool="send_email", **body):
        body = {"id": uuid.uuid4().hex, "tool": tool, "effect": "write", **body}
        return self.ask("charge_tool", **body)["decision"]

    def request_writes(self, reason="more to do"):
        body = {"id": uuid.uuid4().hex, "effect": "write", "amount": 2, "reason": reason}
        return self.ask("request_budget", **body)

    def close(self, **body):
        return self.ask("close", **body)


class Page:
    """One scrape."""

    def __init__(self, sidecar):
        self.text = sidecar.agent.get("/metrics").raise_for_status().text

    @cached_property
    def samples(self):
        families = text_string_to_metric_families(self.text)
        return [sample for family in families for sample in family.samples]

    def find(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, **labels):
        found = self.find(name, **labels)
        assert found, f"no {name} with {labels}"
        return sum(sample.value for sample in found)

    def values(self, name, label, **labels):
        return {sample.labels[label] for sample in self.find(name, **labels)}
