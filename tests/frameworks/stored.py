"""The stand-in provider, with one conversation that it stores as OpenAI does."""

from dataclasses import replace

from tests.rig.provider import Answer, Provider
from tests.rig.provider_openai import response_of
from tests.rig.provider_script import Outcome


class StoringProvider(Provider):
    """A request in the conversation is recorded and judged with the stored items in it."""

    def __init__(self):
        super().__init__()
        self.items, self.takes_items = [], True

    def _respond(self, request):
        if request.path.endswith("/items"):
            return self._respond_with_items(request)
        if "conversation" not in request.body:
            return super()._respond(request)
        whole = self.items + request.body["input"]
        answer, outcome = super()._respond(replace(request, body=request.body | {"input": whole}))
        if outcome.turn:
            self.items = whole + response_of(outcome.turn)["output"]
        return answer, outcome

    def _respond_with_items(self, request):
        if not self.takes_items:
            return Answer(status=403), Outcome(body={"error": {"message": "Not with this key."}})
        self.items += request.body.get("items", [])
        typed = [{"type": "message"} | item for item in self.items]
        data = typed if "order=asc" in request.query else typed[::-1]
        return Answer(), Outcome(body={"object": "list", "data": data, "has_more": False})
