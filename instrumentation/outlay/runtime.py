"""The guard's one global: the process's client, scopes, tools and memory of earlier calls."""

import atexit
import os
import sys
from collections import OrderedDict
from typing import Any

from outlay.calls.caller import Offer, OnSettled
from outlay.client.messages import Client
from outlay.formats.base import ToolCall
from outlay.formats.memory import Memory
from outlay.modes import Mode
from outlay.protocol import Decision, Release, Reserve, Settle
from outlay.scopes import process_run
from outlay.scopes.path import ScopePath
from outlay.scopes.process import Scopes
from outlay.tools.control import ControlTools
from outlay.tools.known import Registry
from outlay.tools.operations import Tools
from outlay.tracing import Tracer


class Runtime:
    """Making it reads no setting and opens no connection. Its parts do so when they are used."""

    def __init__(self) -> None:
        self.tracer = Tracer()
        self.memory = Memory()
        self.background_calls = OrderedDict[str | None, Any]()
        self.declared_tools = Registry()
        self.control_tools = ControlTools()
        self._build()

    def reset(self) -> None:
        """Finish with the sidecar and the run. The next call reads the environment anew."""
        self._finish()
        self.client.close()
        self.tracer.end_stopped()
        process_run.forget()
        self._build()

    def after_fork(self) -> None:
        for part in (self.client, self.tools, self.tracer):
            part.after_fork()

    def _build(self) -> None:
        self.client = Client(on_start=self._finish_at_exit)
        self.scopes = Scopes(self.client)
        self.tools = Tools(self.scopes, self.tracer, self.declared_tools, self.control_tools)

    def _finish(self) -> None:
        self.client.abandon_holds()
        self.tools.unclaimed.record_all()
        self.scopes.close_process_run()
        self.client.flush()

    def _finish_at_exit(self) -> None:
        # It is registered anew, so that it runs before a tracer that was set up earlier shuts down.
        atexit.unregister(self._finish)
        atexit.register(self._finish)
        # A child of multiprocessing skips atexit.
        if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process():
            util.Finalize(None, self._finish, exitpriority=0)


class AgentCaller:
    """The `Caller` of a model call that this process makes, in the scopes that are current."""

    def __init__(self, runtime: Runtime) -> None:
        self.memory, self.background_calls = runtime.memory, runtime.background_calls
        self.tracer, self.leases = runtime.tracer, runtime.client.leases
        self.run_id = ""
        self._client, self._scopes, self._gate = runtime.client, runtime.scopes, runtime.tools.gate
        self._path: ScopePath | None = None
        self._offer: Offer

    async def decide(self, mode: Mode, message: Reserve) -> Decision:
        return await self._client.decide(mode, message, self._path or await self._resolve(mode))

    def tell(self, message: Settle | Release, on_settled: OnSettled | None = None) -> None:
        self._client.tell(message, on_reply=on_settled)

    async def gates_tools(self, mode: Mode, offer: Offer) -> bool:
        self._offer = offer
        return await self._gate.watches(mode, await self._resolve(mode), offer)

    async def admit_tools(self, mode: Mode, calls: list[ToolCall]) -> None:
        await self._gate.admit(mode, await self._resolve(mode), self._offer, calls)

    async def _resolve(self, mode: Mode) -> ScopePath:
        """The scopes that were current when the call began, wherever its reply is read."""
        if self._path is None:
            self._path = await self._scopes.resolve(mode)
            self.run_id = self._path.run_id
        return self._path


runtime = Runtime()
os.register_at_fork(after_in_child=runtime.after_fork)
