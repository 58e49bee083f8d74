"""Scripted agents that talk to a real sidecar, so that the same run can be played twice."""

import uuid
from dataclasses import dataclass

# A token of input costs a millionth of a dollar, and one of output two.
MODELS = """
models:
  house: {usd_per_mtok: {input: 1, output: 2}, context_window: 200000, max_output_tokens: 8000}
"""


@dataclass
class Call:
    input_tokens: int = 1000
    output_tokens: int = 100
    output_limit: int | None = 500
    model: str = "house"
    reports_usage: bool = True
    unbounded: str | None = None


@dataclass
class Tool:
    effect: str = "write"
    duplicate: bool = False


class Fleet:
    def __init__(self, sidecar):
        self.sidecar = sidecar

    def run(self, *steps, service="desk", status="ok", inside=(), run_id=None, **scope):
        """Plays a run, which `status=None` leaves open. Says whether every step went through."""
        run = {"kind": "run", "id": run_id or uuid.uuid4().hex, **scope}
        resource = {"service.name": service} if service is not None else {}
        context = {"scopes": [*inside, run], "resource": resource}
        is_whole = self._granted("open", context=context) and all(
            self._call(step, context) if isinstance(step, Call) else self._tool(step, context)
            for step in steps
        )
        if status:
            self.sidecar.send("close", context=context, status=status, report=False)
        return bool(is_whole)

    def runs(self, number, *steps, **options):
        return [self.run(*steps, **options) for _ in range(number)]

    def _granted(self, op, **body):
        reply = self.sidecar.send(op, **body)
        return reply if reply["decision"] == "granted" else None

    def _call(self, call, context):
        hold = uuid.uuid4().hex
        demand = {
            "provider": "openai",
            "model": call.model,
            "input_tokens": call.input_tokens + 50,
            "output_limit": call.output_limit,
            "lowest_output_limit": 1,
            "unbounded": call.unbounded,
        }
        if not (decision := self._granted("reserve", id=hold, context=context, demand=demand)):
            return False
        allowed = decision.get("output_limit", call.output_tokens + 1)
        cut = call.output_tokens >= allowed
        usage = {
            "input_tokens": call.input_tokens,
            "output_tokens": min(call.output_tokens, allowed),
        }
        self.sidecar.send(
            "settle", id=hold, usage=usage if call.reports_usage else None, cut_short=cut
        )
        return not cut

    def _tool(self, tool, context):
        charge = uuid.uuid4().hex
        if not self._granted(
            "charge_tool", id=charge, context=context, tool="t", effect=tool.effect
        ):
            return False
        if tool.duplicate:
            self.sidecar.send("refund_tool", id=charge)
        return True


def random_steps(chance):
    """An agent's loop: its input grows, some replies are long, and a few runs go on and on."""
    steps, input_tokens = [], chance.randint(200, 2000)
    for _ in range(1 + int(chance.lognormvariate(0, 0.9))):
        output_tokens = min(int(chance.lognormvariate(5.5, 1.1)), 3900)
        limit = chance.choice([None, 4000])
        steps.append(Call(input_tokens, output_tokens, limit))
        input_tokens += output_tokens
        if chance.random() < 0.6:
            effect = "destructive" if chance.random() < 0.2 else "write"
            steps.append(Tool(effect, duplicate=chance.random() < 0.2))
    return steps
