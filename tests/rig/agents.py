"""An agent that speaks the HTTP API, as one written in another language would."""

from datetime import datetime

from outlay.protocol import new_id

CENT = 10_000_000

# A token of `house` costs one cent, and its input is free, so that amounts are easy to read.
HOUSE_MODEL = """
models:
  house:
    usd_per_mtok: {input: 0, output: 10000}
    context_window: 100000
    max_output_tokens: 8192
"""


def at(moment):
    """Unix milliseconds."""
    return int(datetime.fromisoformat(moment).timestamp() * 1000)


def scope(kind, scope_id, attributes=None, **limits):
    return {"kind": kind, "id": scope_id, "attributes": attributes or {}, "limits": limits}


class Agent:
    def __init__(self, sidecar, *scopes, **resource):
        self.sidecar = sidecar
        self.context = {"scopes": list(scopes) or [scope("run", "r")], "resource": resource}

    def send(self, op, **body):
        return self.sidecar.send(op, context=self.context, **body)

    def reserve(self, cents, call_id=None, demand=None, **more):
        """The decision, with the call's id."""
        call_id = call_id or new_id()
        usual = {"provider": "openai", "model": "house", "input_tokens": 0, "output_limit": cents}
        return self.send("reserve", id=call_id, demand=usual | (demand or {}), **more) | {
            "id": call_id
        }

    def settle(self, hold, cents=None, **more):
        usage = None if cents is None else {"input_tokens": 0, "output_tokens": cents}
        return self.sidecar.send("settle", id=hold["id"], usage=usage, **more)

    def spend(self, cents):
        """Reserve and, if that is granted, settle for the same amount."""
        decision = self.reserve(cents)
        if decision.get("decision") == "granted":
            self.settle(decision, cents)
        return decision

    def balance(self, run_id="r"):
        """Cents spent and cents held."""
        run = self.sidecar.run(run_id)
        return run["spent"]["cost_nanos"] / CENT, run["held"]["cost_nanos"] / CENT

    def events(self, run_id="r"):
        return [row["event"] for row in self.sidecar.run(run_id)["audit"]]

    def standing(self):
        """Cents spent and held, by budget and the values that it is counted by."""
        return {
            (row["budget"], *row["by"].values()): (
                row["spent"]["cost_nanos"] / CENT,
                row["held"]["cost_nanos"] / CENT,
            )
            for row in self.sidecar.admin.get("/v1/budgets").json()["budgets"]
        }

    def sweep_at(self, now_ms):
        """Move the ledger's clock, and let what is due happen."""
        self.sidecar.set_clock(now_ms)
        self.sidecar.sweep()
