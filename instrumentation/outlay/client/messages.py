"""Sends this process's messages to the sidecar, knows the policy's rules, and renews leases."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Protocol

from outlay import settings, tracing
from outlay.calls.leases import Leases
from outlay.client.channel import Channel
from outlay.errors import ConfigError, OutlayError, SidecarUnavailable
from outlay.modes import Mode
from outlay.protocol import (
    MAX_MESSAGE_BYTES,
    Approval,
    ChargeTool,
    Decision,
    Hello,
    Left,
    Message,
    Open,
    RequestBudget,
    Reserve,
    Rules,
    Turn,
    new_id,
)

log = logging.getLogger("outlay")

_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode

_BRIEF_WAIT_S = 1.0
_MANY_CALLS = 4
# The message that takes back each kind of charge.
_UNDO = {"reserve": "release", "charge_tool": "refund_tool"}
# What applies while failing open, before the sidecar has ever answered.
_NO_RULES = Rules(
    run_boundary="process",
    tools={},
    show_tool_budget=False,
    approvals=False,
    thread_budgets=True,
    trust_baggage=[],
    propagate_to=[],
)


class Context(Protocol):
    """The scopes that a message is about."""

    def encode(self, resource: dict[str, str]) -> bytes: ...


def encode(value: object) -> bytes:
    return _to_json(value).encode(errors="replace")


class Client:
    """It reads its settings, connects and calls `on_start` only when it first has a message."""

    def __init__(self, on_start: Callable[[], None]) -> None:
        self._on_start = on_start
        self.leases = Leases(on_add=lambda: self.start().keep_ticking())
        self._reset()

    def _reset(self) -> None:
        self.known_rules: Rules | None = None
        self._rules_version: str | None = None
        self._has_gone_without_rules = False
        self.leases.clear()
        self._channel: Channel | None = None
        self._started: dict[str, Channel] = {}
        for cached in ("settings", "resource"):
            vars(self).pop(cached, None)

    @property
    def is_started(self) -> bool:
        return self._channel is not None

    @property
    def is_configured(self) -> bool:
        """Whether there is a sidecar. A program that clears its environment does not lose it."""
        return self.is_started or bool(settings.variable("OUTLAY_URL"))

    @cached_property
    def settings(self) -> settings.Settings:
        return settings.Settings.from_environment()

    @cached_property
    def resource(self) -> dict[str, str]:
        """This is read as late as can be, since the program may still be setting up its tracer."""
        return settings.resource()

    def start(self) -> Channel:
        """Raises ConfigError if a setting is wrong. The connection is made in the background."""
        if self._channel is None:
            channel = Channel(self.settings, self._renew_leases)
            self._on_start()
            # Threads may race to be first. An interrupt could leave a lock held, so there is none.
            self._channel = self._started.setdefault("channel", channel)
            if channel is not self._channel:
                channel.close()
        return self._channel

    async def decide(
        self, mode: Mode, message: Open | Turn | Reserve | ChargeTool, context: Context
    ) -> Decision:
        """When failing open, the message is granted here, and the sidecar is told of it later.

        That changes the message's id, so read the id afterwards.
        """
        try:
            decision: Decision = await self._ask(mode, message, context)
        except SidecarUnavailable:
            if not self.settings.fail_open:
                raise
        else:
            if pause_ms := decision.get("pause_ms"):
                await mode.sleep(pause_ms / 1000)
            return decision
        if message["op"] == "reserve" or message["op"] == "charge_tool":
            # The first id may have been taken back already, so this needs another.
            message["id"], message["already_sent"] = new_id(), True
        self.tell(message, context)
        return {"decision": "granted", "failed_open": True}

    async def remaining(self, mode: Mode, context: Context) -> Left:
        left: Left = await self._ask(mode, {"op": "remaining"}, context)
        return left

    async def remaining_or_fail_open(self, mode: Mode, context: Context) -> Left | None:
        """None if the sidecar is away and work is allowed to go on without it."""
        try:
            return await self.remaining(mode, context)
        except SidecarUnavailable:
            if not self.settings.fail_open:
                raise
        return None

    async def request_budget(
        self, mode: Mode, request: RequestBudget, context: Context
    ) -> Approval:
        approval: Approval = await self._ask(mode, request, context)
        return approval

    def tell(
        self,
        message: Message,
        context: Context | None = None,
        on_reply: Callable[[Any], None] | None = None,
    ) -> None:
        """Send without waiting. `on_reply` is called in another thread."""
        self.start().tell(self._payload(message, context), on_reply)

    async def rules(self, mode: Mode) -> Rules:
        if self.known_rules is None:
            try:
                self._take_rules(await self._ask(mode, self._hello()))
            except SidecarUnavailable:
                if not self.settings.fail_open:
                    raise
        return self.known_rules or _NO_RULES

    async def rules_if_reachable(self, mode: Mode) -> Rules | None:
        """Work that spends nothing waits briefly, once, and then goes on without them."""
        if self.known_rules is None and not self._has_gone_without_rules:
            try:
                channel = self.start()
            except RuntimeError:
                return None  # a setting is wrong, which a model call reports, or Python is exiting
            hello = encode(self._hello())
            with suppress(OutlayError):
                self._take_rules(await channel.ask(mode, hello, timeout_s=_BRIEF_WAIT_S))
            if self.known_rules is None:
                self._has_gone_without_rules = True
                channel.tell(hello, self._take_rules, must_arrive=False)
        return self.known_rules

    def flush(self) -> None:
        """Wait until the sidecar has every message, for as long as a decision may take."""
        if self._channel and (undelivered := self._channel.flush()):
            log.error(
                "%d messages did not reach the Outlay sidecar. Calls that were not settled will be "
                "charged at their holds.",
                undelivered,
            )

    def abandon_holds(self) -> None:
        """Charge the calls that are still under way at their holds."""
        for hold_id in self.leases.clear():
            self.tell({"op": "settle", "id": hold_id})

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def after_fork(self) -> None:
        """The parent keeps its connection, its holds and its unsent messages."""
        self.close()
        self._reset()

    async def _ask(self, mode: Mode, message: Message, context: Context | None = None) -> Any:
        channel, undo = self.start(), None
        if message["op"] == "reserve" or message["op"] == "charge_tool":
            undo = partial(encode, {"op": _UNDO[message["op"]], "id": message["id"]})
        is_busy = len(self.leases) >= _MANY_CALLS
        reply = await channel.ask(mode, self._payload(message, context), undo, is_busy=is_busy)
        if "error" in reply:
            raise ConfigError(reply["message"]) from None
        if "decision" in reply and reply.get("rules_version") not in (None, self._rules_version):
            self._rules_version = reply["rules_version"]
            self.tell(self._hello(), on_reply=self._take_rules)
        return reply

    def _payload(self, message: Message, context: Context | None) -> bytes:
        if context is None:
            return encode(message)
        traceparent = tracing.traceparent()
        fields = encode({**message, "traceparent": traceparent} if traceparent else message)
        # The context is the same for many messages, so it is encoded once and spliced in.
        payload = b'%s,"context":%s}' % (fields[:-1], context.encode(self.resource))
        if len(payload) > MAX_MESSAGE_BYTES:
            raise ConfigError(f"The scopes' attributes come to over {MAX_MESSAGE_BYTES:,} bytes.")
        return payload

    def _hello(self) -> Hello:
        return {"op": "hello", "run_id": settings.variable("OUTLAY_RUN_ID") or None}

    def _take_rules(self, welcome: dict[str, Any]) -> None:
        if "rules" in welcome:
            self.known_rules, self._rules_version = welcome["rules"], welcome["rules_version"]

    def _renew_leases(self) -> bool:
        for hold_id in self.leases.due():
            self.tell({"op": "renew", "id": hold_id})
        return bool(self.leases)
