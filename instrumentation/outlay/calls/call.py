"""A model call's life in the ledger: reserved before it is sent, and ended when its reply is."""

from dataclasses import dataclass, field, replace

from outlay.calls import additions, holds, spans
from outlay.calls.caller import Caller, Offer, OnSettled
from outlay.errors import OutlayError
from outlay.formats import routes
from outlay.formats.base import Format, Json, Reply, Request, ToolCall
from outlay.modes import Mode
from outlay.tracing import NO_SPAN, Span

# An exception, or an HTTP status as text.
Failure = BaseException | str | None

# Past this many, the oldest stays charged at its hold.
MAX_BACKGROUND_CALLS = 1024


@dataclass(slots=True)
class Call:
    caller: Caller
    hold: holds.Hold
    reply: Reply
    span: Span
    gates_tools: bool = False
    was_prepared: bool = False  # the reply may have events that the program did not ask for
    # The tool calls in the reply. Each fetch of a background response shares these lists.
    admitted: list[ToolCall] = field(default_factory=list)
    unadmitted: list[ToolCall] = field(default_factory=list)

    @classmethod
    async def begin(
        cls,
        mode: Mode,
        caller: Caller,
        request: Request,
        wire_format: Format,
        rewritable: bool = False,
        count: holds.CountInput | None = None,
    ) -> "Call":
        """Reserve the request's worst case."""
        demand = wire_format.demand(request)
        if not rewritable:
            demand.pop("lowest_output_limit", None)
        span = spans.start(caller.tracer, request, wire_format, demand)
        hold, gates_tools = None, False
        try:
            if offered := wire_format.offered_tools(request):
                offer = Offer(offered, wire_format.forced_tool(request), request.body)
                gates_tools = await caller.gates_tools(mode, offer)
            hold = await holds.reserve(mode, caller, demand, count)
            if span:
                span.set(spans.of_hold(hold))
            return cls(caller, hold, wire_format.reply(request), span, gates_tools)
        except BaseException as error:
            if hold is not None:
                hold.release()
            span.fail(error)
            span.end()
            raise

    @staticmethod
    def fetched_by(caller: Caller, request: Request) -> "Call | None":
        """The background call whose response this request fetches, ready for one more reply."""
        calls = caller.background_calls
        call: Call | None = calls.get(routes.deferred_id(request)) if calls else None
        return replace(call, was_prepared=False) if call else None

    @property
    def was_cut(self) -> bool:
        """Whether it was Outlay's output limit, not the program's, that ended the reply."""
        return self.reply.hit_output_limit and self.hold.output_limit is not None

    def body_to_send(self, wire_format: Format, with_additions: bool) -> Json:
        """The caller's own body, if the hold and the format need no change to it."""
        request = self.reply.request
        body = wire_format.prepare(request) if with_additions else request.body
        self.was_prepared = body is not request.body
        if self.was_prepared and not additions.may_be_accepted(request):
            body, self.was_prepared = request.body, False
        if self.hold.output_limit is not None:
            body = wire_format.with_output_limit(body, self.hold.output_limit, request)
        return body

    async def admit(self, mode: Mode) -> None:
        await self.caller.admit_tools(mode, self.unadmitted.copy())
        self.admitted += self.unadmitted
        self.unadmitted.clear()

    def end(self, failure: Failure = None) -> None:
        """Charge the usage if the reply gave it, else the whole hold. Later usage corrects that."""
        self._track_background(was_refused=isinstance(failure, OutlayError))
        if (usage := self.reply.usage) is not None:
            self.hold.settle(usage, self.was_cut, self._stop_span("settled", failure))
        else:
            self.hold.abandon(self._stop_span("upper_bound", failure))

    def release(self, failure: Failure, sent: bool) -> None:
        self.hold.release(sent)
        if end_span := self._stop_span("released", failure):
            end_span({"cost_nanos": 0})

    def _track_background(self, was_refused: bool) -> None:
        """Remember the call while its work goes on, or while a fetch must be refused again."""
        calls, reply = self.caller.background_calls, self.reply
        if reply.deferred and reply.id:
            calls.setdefault(reply.id, self)
            if len(calls) > MAX_BACKGROUND_CALLS:
                calls.popitem(last=False)
        elif calls and not was_refused:
            calls.pop(reply.id, None)

    def _stop_span(self, outcome: str, failure: Failure) -> OnSettled | None:
        """The span stops here, but it is ended later, when the sidecar has said what it cost."""
        span, self.span, tracer = self.span, NO_SPAN, self.caller.tracer
        if not span:
            return None
        end = tracer.stop(span)
        span.set({"outlay.outcome": outcome, **spans.of_reply(tracer, self.reply, self.was_cut)})
        if failure is not None:
            span.fail(failure)
        if self.hold.failed_open:
            end({})
            return None
        return lambda settled: end({"outlay.cost_nanos": settled.get("cost_nanos")})
