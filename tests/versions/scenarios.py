"""Runs several scenarios in one process of another environment, since a process is slow to start.

A scenario's name is its prompt, and the id of its run. The model answers from the scenario's plan.
"""

import json
from pathlib import Path
from types import SimpleNamespace

from tests.rig.programs import outlay_run
from tests.rig.provider import Answer
from tests.tools.support import READ
from tests.versions.ranges import lowest

# Old releases import modules that OpenTelemetry and pydantic have since dropped.
_OLD_DEPENDENCIES = ("openai", "opentelemetry-api<1.38", "pydantic<2.12")
# Environments are slow to build too, so the tests of pydantic-ai and of mcp share them.
TOO_OLD = ("pydantic-ai-slim==0.8.1", "mcp==0.9.1", *_OLD_DEPENDENCIES)
LOWEST_MCP = (lowest("mcp"), "openai")
LOWEST_PYDANTIC_AI = (lowest("pydantic-ai-slim"), "mcp==1.12.3", *_OLD_DEPENDENCIES)
NEWEST_1 = ("pydantic-ai-slim[openai,mcp]<2", "mcp<2")
PYDANTIC_AI_2_0 = ("pydantic-ai-slim[openai,mcp]==2.0.0", "mcp<2")
PYDANTIC_AI_2_78_AND_MCP_2_0 = ("pydantic-ai-slim[openai,mcp]==2.78.0", "mcp==2.0.0")

# The scenario "costly" opens no run of its own, and reads until the command's cap stops it.
COSTLY = {"costly": 40 * [[READ]]}
COST_CAP = ("--max-cost", "0.01")
CAP_NANOS, CALL_NANOS = 10_000_000, 525_000


class Scenarios:
    """`plans` has, by prompt, the tool calls of each reply. After the last, the model is done."""

    def __init__(self, ledger, provider, plans):
        self.ledger, self.provider, self.plans = ledger, provider, plans
        provider.script = self._answer

    def run(self, python, program, *arguments, flags=()):
        """The program prints a JSON object with the outcome of each scenario."""
        command = [python, "-P", Path(__file__).with_name(program), *arguments]
        variables = self.provider.env | self.ledger.env
        variables["PYTHONDONTWRITEBYTECODE"] = ""  # Compiling is most of a program's time.
        done = outlay_run(["--run-id", "costly", *flags], command, variables, timeout=300)
        assert done.stdout, done.stderr
        self.outcomes, self.log = json.loads(done.stdout.splitlines()[-1]), done.stderr

    def __getitem__(self, name):
        """One scenario, in the shape of the provider and the handle that `tests.tools` reads."""
        return SimpleNamespace(
            outcome=self.outcomes[name],
            requests=[request for request in self.provider.requests if _prompt(request) == name],
            record=lambda: self.ledger.run(name),
        )

    def check_the_cost_cap_held(self):
        costly = self["costly"]
        assert costly.outcome["error"] == "BudgetExhausted"
        assert "max_cost" in costly.outcome["message"]
        billed = self.provider.calls * CALL_NANOS
        assert CAP_NANOS / 2 < costly.record()["spent"]["cost_nanos"] == billed <= CAP_NANOS

    def misfits_logged(self):
        return [line for line in self.log.splitlines() if "cannot enforce" in line]

    def _answer(self, request):
        steps = self.plans[_prompt(request)]
        step = sum(message["role"] == "assistant" for message in request.body["messages"])
        counts = {"input_tokens": 10, "output_tokens": 50}
        if step < len(steps):
            return Answer("", tool_calls=steps[step], **counts)
        return Answer("Done.", **counts)


def _prompt(request):
    content = request.body["messages"][0]["content"]
    return (content if isinstance(content, str) else content[0]["text"]).split()[0]
