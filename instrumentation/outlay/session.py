"""This process's dealings with the sidecar: messages, the policy's rules, leases and exit."""

import atexit
import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING

from outlay import hooks, settings, spans
from outlay.client.channel import Link, Then
from outlay.errors import (
    BudgetBusy,
    BudgetExhausted,
    BudgetUnenforceable,
    ConfigError,
    OutlayError,
    SidecarUnavailable,
)
from outlay.modes import Mode
from outlay.protocol import MAX_MESSAGE_BYTES, Message, Rules

if TYPE_CHECKING:
    from outlay.scopes import Scope

log = logging.getLogger("outlay")

_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode

_BRIEF_WAIT_S = 1.0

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


def new_id() -> str:
    return os.urandom(12).hex()


def encode(value: object) -> bytes:
    return _to_json(value).encode(errors="replace")


def raise_if_refused(decision: Message) -> None:
    kind = decision["decision"]
    if kind == "unenforceable":
        raise BudgetUnenforceable(decision["message"]) from None
    if kind in ("exhausted", "busy"):
        raise (BudgetBusy if kind == "busy" else BudgetExhausted)(**decision["refusal"]) from None


class Lease:
    __slots__ = ("period_s", "renew_at")

    def __init__(self, lease_ms: int) -> None:
        self.period_s = lease_ms / 3000  # so that one renewal may be missed
        self.renew_at = monotonic() + self.period_s


class Session:
    def __init__(self) -> None:
        self.settings = settings.Settings.from_environment()
        self.leases: dict[str, Lease] = {}  # by the id of each live hold
        self.at_exit: list[Callable[[], None]] = []
        self.known_rules: Rules | None = None
        self._rules_version: str | None = None
        self._has_gone_without_rules = False
        self._link = Link(self.settings, self._renew_leases)

    @cached_property
    def resource(self) -> dict[str, str]:
        """Read as late as can be, since the program may still be setting up its tracer."""
        return settings.resource()

    async def ask(
        self, mode: Mode, message: Message, scope: "Scope | None" = None, undo: str | None = None
    ) -> Message:
        """`undo` names the message that takes this one back if the caller stops waiting."""
        take_back = (lambda: encode({"op": undo, "id": message["id"]})) if undo else None
        reply = await self._link.ask(mode, self._payload(message, scope), take_back)
        if "error" in reply:
            raise ConfigError(reply["message"]) from None
        if "decision" in reply and reply.get("rules_version") not in (None, self._rules_version):
            self._rules_version = reply["rules_version"]
            self.tell(self._hello(), then=self._take_rules)
        return reply

    async def decide(
        self, mode: Mode, message: Message, scope: "Scope", undo: str | None = None
    ) -> Message:
        """Ask for a decision. When failing open, the message is granted here and sent later."""
        try:
            return await self.ask(mode, message, scope, undo)
        except SidecarUnavailable:
            if not self.settings.fail_open:
                raise
        if undo:
            # Under a new id, since the old one has been taken back.
            message |= {"id": new_id(), "already_sent": True}
        self.tell(message, scope)
        return {"decision": "granted", "failed_open": True}

    def tell(
        self, message: Message, scope: "Scope | None" = None, then: Then | None = None
    ) -> None:
        self._link.tell(self._payload(message, scope), then)

    async def rules(self, mode: Mode) -> Rules:
        if self.known_rules is None:
            try:
                self._take_rules(await self.ask(mode, self._hello()))
            except SidecarUnavailable:
                if not self.settings.fail_open:
                    raise
        return self.known_rules or _NO_RULES

    async def rules_if_reachable(self, mode: Mode) -> Rules | None:
        """For work that spends nothing: it waits briefly, once, and then goes on without them."""
        if self.known_rules is None and not self._has_gone_without_rules:
            hello = encode(self._hello())
            with suppress(OutlayError):
                self._take_rules(await self._link.ask(mode, hello, patience_s=_BRIEF_WAIT_S))
            if self.known_rules is None:
                self._has_gone_without_rules = True
                self._link.tell(hello, self._take_rules, is_owed=False)
        return self.known_rules

    def flush(self) -> None:
        if undelivered := self._link.flush():
            log.error(
                "%d messages did not reach the Outlay sidecar. Calls that were not settled will be "
                "charged at their holds.",
                undelivered,
            )

    def finish(self) -> None:
        """Calls still alive are charged at their holds."""
        while self.leases:
            self.tell({"op": "settle", "id": self.leases.popitem()[0]})
        while self.at_exit:
            self.at_exit.pop()()
        self.flush()

    def close(self) -> None:
        self._link.close()

    def _payload(self, message: Message, scope: "Scope | None") -> bytes:
        if scope is None:
            return encode(message)
        if traceparent := spans.traceparent():
            message = message | {"traceparent": traceparent}
        payload = b'%s,"context":%s}' % (encode(message)[:-1], scope.context(self.resource))
        if len(payload) > MAX_MESSAGE_BYTES:
            raise ConfigError(f"The scopes' attributes come to over {MAX_MESSAGE_BYTES:,} bytes.")
        return payload

    def _hello(self) -> Message:
        return {"op": "hello", "run_id": settings.variable("OUTLAY_RUN_ID") or None}

    def _take_rules(self, welcome: Message) -> None:
        if "rules" in welcome:
            self.known_rules, self._rules_version = welcome["rules"], welcome["rules_version"]

    def _renew_leases(self) -> bool:
        now = monotonic()
        for hold_id, lease in self.leases.copy().items():
            if lease.renew_at <= now:
                lease.renew_at = now + lease.period_s
                self.tell({"op": "renew", "id": hold_id})
        return bool(self.leases)


_session: Session | None = None
_starting = threading.Lock()


def current() -> Session:
    global _session
    if _session is None:
        with _starting:
            if _session is None:
                _session = Session()
                _finish_at_exit()
        # Limits set in code must bind even where nothing turned the guard on at start-up.
        hooks.activate()
    return _session


def reset() -> None:
    """End the session. The next one reads the environment afresh."""
    global _session
    _finish()
    session, _session = _session, None
    if session:
        session.close()


def _finish() -> None:
    if _session:
        _session.finish()


def _finish_at_exit() -> None:
    # Registered anew, so that it runs before the shutdown of a tracer that was set up earlier.
    atexit.unregister(_finish)
    atexit.register(_finish)
    # A multiprocessing child skips atexit.
    if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process():
        util.Finalize(None, _finish, exitpriority=0)


def _forget_parents() -> None:
    """The parent keeps its connection, its holds and its unsent messages."""
    global _session, _starting
    if _session:
        _session.close()
    _session, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_parents)
