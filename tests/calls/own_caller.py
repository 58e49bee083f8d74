"""A program that guards its model calls through `outlay.calls`, as a gateway would.

It brings its own way to the sidecar, its own scopes and its own HTTP, all over `http.client`.
Run it as: python own_caller.py SIDECAR_PORT PROVIDER_PORT
"""

import json
import sys
from collections import OrderedDict
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

from outlay.calls.attempt import Attempt, Sender
from outlay.calls.guard import guard
from outlay.calls.leases import Leases
from outlay.errors import BudgetExhausted
from outlay.formats.memory import Memory
from outlay.modes import BLOCKING, run_blocking
from outlay.tracing import Tracer

SIDECAR_PORT, PROVIDER_PORT = map(int, sys.argv[1:])
RUN = {"kind": "run", "id": "mine", "limits": {"max_model_requests": 2}}


def post(port, path, content):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, content, {"content-type": "application/json"})
        response = connection.getresponse()
        return SimpleNamespace(
            status_code=response.status, headers=response.headers, content=response.read()
        )


class OwnCaller:
    run_id = RUN["id"]

    def __init__(self):
        self.memory, self.background_calls, self.tracer = Memory(), OrderedDict(), Tracer()
        self.leases = Leases()

    async def decide(self, mode, message):
        return self.tell(message | {"context": {"scopes": [RUN]}})

    def tell(self, message, on_settled=None):
        return json.loads(post(SIDECAR_PORT, f"/v1/{message['op']}", json.dumps(message)).content)


class OwnAttempt(Attempt):
    mode, method, host = BLOCKING, "POST", "api.openai.com"
    url = path = "/v1/chat/completions"

    def __init__(self, body):
        self.sender, self.headers, self._content = Sender("openai"), {}, json.dumps(body).encode()

    async def content(self):
        return self._content

    async def send(self):
        return await self.send_instead(self._content)

    async def send_instead(self, content, url=None):
        return post(PROVIDER_PORT, url or self.url, content)

    def never_connected(self, error):
        return isinstance(error, ConnectionRefusedError)

    async def read(self, response):
        return response.content

    async def watch(self, response, reader):
        response.content = await reader.read_all(response.content)
        return response


caller = OwnCaller()
hello = {"model": "house", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 7}
for _ in range(3):
    try:
        reply = json.loads(run_blocking(guard(OwnAttempt(hello), caller)).content)
        print(reply["choices"][0]["message"]["content"])
    except BudgetExhausted as refusal:
        print(refusal.limit)
print("leases:", len(caller.leases))
print("parts:", *sorted({name.split(".")[1] for name in sys.modules if name.startswith("outlay.")}))
