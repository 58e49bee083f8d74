"""A scripted model, a shop for it to act on, and ways to read what happened."""

import json

from tests.rig.programs import eventually
from tests.rig.provider import Answer

TOOLS = "tools: {read: ['get_*'], write: [send_email]}\n"
APPROVALS = TOOLS + "approvals: true\n"
MODEL = "gpt-4o"


def email(number):
    return "send_email", {"to": f"customer-{number}@example.com"}


READ = "get_order", {"order_id": "42"}
FIVE_WRITES_THEN_A_READ = [*([email(number)] for number in range(5)), [READ]]
FIVE_AT_ONCE = [[email(number) for number in range(5)], [READ]]


def ask_for(amount, effect="write"):
    return "request_budget", {"reason": "Two more to tell.", "amount": amount, "effect": effect}


def plan(provider, steps):
    """The model makes each step's tool calls in one reply, and then says that it is done."""
    provider.queue(*(Answer("", tool_calls=calls) for calls in steps))
    provider.script = "Done."


def results(provider):
    """The tool results in the last chat request, without the count, and with JSON decoded."""
    messages = provider.requests[-1].body["messages"]
    return [_decoded(message["content"]) for message in messages if message["role"] == "tool"]


def _decoded(content):
    if isinstance(content, list):
        content = "".join(part["text"] for part in content)
    content = content.partition("\n\nTool budget")[0]
    try:
        value = json.loads(content)
    except ValueError:
        return content
    # Frameworks put a failure's text, or an MCP result's, inside an object of their own.
    if isinstance(value, dict) and (inner := value.get("text") or value.get("error", "")):
        return _decoded(inner) if inner.startswith("{") else value
    return value


def refusals(provider):
    found = (result for result in results(provider) if isinstance(result, dict))
    return [result for result in found if result.get("error") == "BudgetExhausted"]


def offered(request):
    return {tool["function"]["name"]: tool["function"] for tool in request.body["tools"]}


def rows(handle, event):
    """The audit trail's rows for this event, each as often as it was repeated."""
    found = (row for row in handle.record()["audit"] if row["event"] == event)
    return [row for row in found for _ in range(row.get("count", 1))]


def tool_spend(handle):
    spent = handle.record()["spent"]
    return spent["writes"], spent["destructive"]


def pending(handle):
    """Waits for a request for more budget, and returns it."""
    return eventually(lambda: handle.admin.get("/v1/approvals").json()["approvals"])[0]


def answer(handle, action, **verdict):
    path = f"/v1/approvals/{pending(handle)['id']}/{action}"
    return handle.admin.post(path, json={"who": "owner", **verdict}).raise_for_status().json()


class Shop:
    def __init__(self):
        self.sent, self.read = [], []

        def send_email(to: str) -> str:
            """Send an email."""
            self.sent.append(to)
            return "sent"

        def get_order(order_id: str) -> str:
            """Look up an order."""
            self.read.append(order_id)
            return "shipped"

        self.send_email, self.get_order = send_email, get_order
        self.tools = [send_email, get_order]


def client_options(provider, path="/v1"):
    """The agents never close their clients, so no connection is kept open."""
    headers = {"connection": "close"}
    return {"base_url": provider.url + path, "api_key": "test", "default_headers": headers}
