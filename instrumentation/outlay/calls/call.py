"""A model call's life in the ledger: reserved before it is sent, and ended when its reply is."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from outlay import session, spans
from outlay.billing import Demand
from outlay.calls import attributes, background, holds
from outlay.calls.stopped_spans import StoppedSpan
from outlay.errors import OutlayError
from outlay.formats.base import Format, Json, Reply, Request, ToolCall
from outlay.formats.memory import Memory
from outlay.modes import Mode
from outlay.protocol import Message

Counter = Callable[[], Awaitable[int | None]]
Failure = BaseException | str | None

MEMORY = Memory()
os.register_at_fork(after_in_child=MEMORY.after_fork)


@dataclass(slots=True)
class Call:
    hold: holds.Hold
    reply: Reply
    span: spans.Span = spans.NO_SPAN
    gates_tools: bool = False
    was_prepared: bool = False  # the reply may have events that the caller did not ask for
    admitted: set[str] = field(default_factory=set)  # each fetch of a response repeats its calls

    @classmethod
    async def begin(
        cls,
        mode: Mode,
        request: Request,
        wire_format: Format,
        rewritable: bool = False,
        count: Counter | None = None,
    ) -> tuple["Call", Json]:
        """Reserve the request's worst case. Returns the call, and the body to send."""
        demand = wire_format.demand(request)
        if not rewritable:
            demand.pop("lowest_output_limit", None)
        offered = wire_format.offered_tools(request)
        call_span = _start_span(request, wire_format, demand)
        hold = None
        try:
            hold = await holds.reserve(mode, demand, bool(offered), count)
            call = cls(hold, wire_format.reply(request), call_span)
            if offered or hold.tools is not None:
                from outlay.tools import gate

                call.gates_tools = gate.watches(offered, hold.scope, request.body)
            body = request.body
            if rewritable:
                body = await call._rewrite(mode, request, wire_format, offered)
        except BaseException as error:
            if hold is not None:
                hold.release()
            call_span.fail(error)
            call_span.end()
            raise
        if call_span:
            call_span.set(attributes.of_hold(hold))
        return call, body

    async def _rewrite(
        self, mode: Mode, request: Request, wire_format: Format, offered: list[str]
    ) -> Json:
        body = wire_format.prepare(request)
        self.was_prepared = body is not request.body
        if self.hold.output_limit is not None:
            body = wire_format.with_output_limit(body, self.hold.output_limit, request)
        if offered and self.hold.tools is not None:
            from outlay.tools import gate

            if note := gate.note(self.hold.tools, await session.current().rules(mode), offered):
                body = wire_format.with_note(body, note, request)
        return body

    @property
    def was_cut(self) -> bool:
        """Whether it was Outlay's output limit, not the caller's, that ended the reply."""
        return self.reply.hit_output_limit and self.hold.output_limit is not None

    async def admit(self, mode: Mode, tool_calls: list[ToolCall]) -> None:
        from outlay.tools import gate

        if new_calls := [each for each in tool_calls if each.id not in self.admitted]:
            await gate.admit(mode, self.hold.scope, new_calls)
            self.admitted.update(each.id for each in new_calls if each.id)

    def end(self, failure: Failure = None) -> None:
        """Charge the usage if the reply gave it, else the whole hold. Later usage corrects that."""
        background.track(self, refused=isinstance(failure, OutlayError))
        if (usage := self.reply.usage) is not None:
            self.hold.settle(usage, self.was_cut, self._stop_span("settled", failure))
        else:
            self.hold.abandon(self._stop_span("upper_bound", failure))

    def release(self, failure: Failure, sent: bool) -> None:
        self.hold.release(sent)
        if end_span := self._stop_span("released", failure):
            end_span({"cost_nanos": 0})

    def _stop_span(self, outcome: str, failure: Failure) -> Callable[[Message], None] | None:
        """The span stops here, but is ended later, when the sidecar has said what it cost."""
        call_span, self.span = self.span, spans.NO_SPAN
        if not call_span:
            return None
        stopped = StoppedSpan(call_span)
        call_span.set({"outlay.outcome": outcome, **attributes.of_reply(self.reply, self.was_cut)})
        if failure is not None:
            call_span.fail(failure)
        if self.hold.failed_open:
            stopped.end({})
            return None
        return stopped.end


def _start_span(request: Request, wire_format: Format, demand: Demand) -> spans.Span:
    if not spans.tracing():
        return spans.NO_SPAN
    name = f"{wire_format.operation} {demand['model']}".rstrip()
    return spans.start(name, attributes.of_request(request, wire_format, demand))
