"""Carries a process's messages to the sidecar in order, and again after any failure.

Callers share one connection. A caller reads its own reply if it comes at once, which saves two
thread switches. A background thread does the rest: it reads slow replies and those that nobody
waits for, and it reconnects.

A caller can be interrupted at any line, so nothing here takes a lock. A message stays in one table
until a reply with its id has come. If a caller fails while it has the connection, the connection is
dropped, and the table is sent again on a new one. The ledger applies a repeat only once.
"""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from math import inf
from time import monotonic
from typing import Any

from outlay import wakeups
from outlay.client.connection import Connection, select_is_green
from outlay.errors import ConfigError, SidecarUnavailable
from outlay.modes import Mode
from outlay.protocol import MAX_FRAME_MESSAGES, MAX_MESSAGE_BYTES
from outlay.settings import Settings

log = logging.getLogger("outlay")

Reply = dict[str, Any]
OnReply = Callable[[Reply], None]

MAX_UNDELIVERED = 100_000
_TICK_MS = 40
_STAY_AWAKE_S = 2.0
# How long a caller tries to read its own reply. An event loop is held up for no longer than this.
_OWN_READ_MS = 1


@dataclass(eq=False, slots=True)
class _Message:
    id: str
    payload: bytes
    awaited: bool = False  # a caller is waiting for the reply
    must_arrive: bool = False
    on_reply: OnReply | None = None
    made_at: float = field(default_factory=monotonic)
    reply: Reply | None = None
    wakeup: wakeups.Wakeup | None = None  # set once the caller has left the reading to others
    was_sent: bool = False
    must_retry: bool = False  # the sidecar could not reach its store for it


class _Outage:
    """Why the sidecar is not answering, if it is not. Logs each change, and spaces out retries."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.reason: str | None = None
        self.retry_at = self._down_since = 0.0

    def begin(self, reason: str) -> None:
        now = monotonic()
        if not self.reason:
            self._down_since = now
            address = self._settings.address
            log.warning("The Outlay sidecar at %s is unavailable: %s", address, reason)
        self.reason = reason
        self.retry_at = now + min((now - self._down_since) / 4, 0.5)

    def end(self) -> None:
        self.reason = None
        log.warning("The Outlay sidecar is answering again.")

    def is_long(self) -> bool:
        """When failing open, calls stop waiting once an outage has outlasted the timeout."""
        down_s = monotonic() - self._down_since
        return self._settings.fail_open and down_s > self._settings.timeout_s

    def error(self) -> SidecarUnavailable:
        return SidecarUnavailable(
            f"The Outlay sidecar at {self._settings.address} gave no decision within "
            f"{self._settings.timeout_s:g} s ({self.reason or 'it is silent'}), so nothing was "
            "sent. Start it with `outlay serve`, or correct OUTLAY_URL."
        )


class Channel:
    """The background thread calls `on_tick` often. It may sleep once that returns false."""

    def __init__(self, settings: Settings, on_tick: Callable[[], bool]) -> None:
        self._settings = settings
        self._on_tick = on_tick
        self._outage = _Outage(settings)
        self._connection: Connection | None = None
        self._ids = map(str, count())
        self._unanswered: dict[str, _Message] = {}  # by id, oldest first
        self._to_call_back: deque[_Message] = deque()
        self._needs_turn = False  # someone has asked for a turn that has not begun yet
        self._closed = self._is_asleep = False
        self._answers_at_once = True
        self._wakeup = wakeups.for_new_thread()
        threading.Thread(target=self._run, name="outlay", daemon=True).start()

    async def ask(
        self,
        mode: Mode,
        payload: bytes,
        undo: Callable[[], bytes] | None = None,
        timeout_s: float = inf,
        is_busy: bool = False,
    ) -> Reply:
        """If the caller gives up when the message may have arrived, `undo` is sent after it.

        An event loop that `is_busy` with other calls is not held up to read the reply.
        """
        if self._outage.reason and self._outage.is_long():
            raise self._outage.error()
        message = _Message(next(self._ids), payload, awaited=True)
        try:
            self._unanswered[message.id] = message
            self._take_turn()
            if mode.blocking or (self._answers_at_once and not is_busy):
                self._read_own_reply(message)
            return message.reply or await self._wait_for_reply(mode, message, timeout_s)
        except BaseException:
            self._unanswered.pop(message.id, None)
            if undo and message.was_sent:
                self.tell(undo())
            raise

    def tell(
        self, payload: bytes, on_reply: OnReply | None = None, must_arrive: bool = True
    ) -> None:
        """Send with the next `ask`, or within a tick. It never waits, so a finalizer may use it.

        The background thread calls `on_reply`. `flush` waits only for what `must_arrive`.
        """
        if self._closed or len(self._unanswered) >= MAX_UNDELIVERED:
            return  # a hold that is never settled expires, and is charged in full
        message = _Message(next(self._ids), payload, must_arrive=must_arrive, on_reply=on_reply)
        self._unanswered[message.id] = message
        self._take_turn()
        if self._is_asleep or not message.was_sent:
            self._wakeup.set()

    def keep_ticking(self) -> None:
        """Call this after giving `on_tick` something to do."""
        if self._is_asleep:
            self._wakeup.set()

    def flush(self) -> int:
        """Wait, for a bounded time, until all is delivered. Returns how many messages are not."""
        deadline = monotonic() + self._settings.timeout_s
        while True:
            left = sum(message.must_arrive for message in self._waiting())
            if not (left or self._to_call_back) or self._closed or monotonic() > deadline:
                return left
            self._wakeup.set()
            wakeups.pause(0.001)

    def close(self) -> None:
        self._closed = True
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
        self._wakeup.set()

    def _read_own_reply(self, message: _Message) -> None:
        """Only a caller that is alone does this, since two would take each other's replies."""
        for other in self._waiting():
            if other.awaited and other is not message:
                return
        if (connection := self._connection) and not select_is_green():
            while message.reply is None and connection.wait(_OWN_READ_MS):
                if not self._take_turn(self._read):
                    return

    async def _wait_for_reply(self, mode: Mode, message: _Message, timeout_s: float) -> Reply:
        started = monotonic()
        deadline = started + min(timeout_s, self._settings.timeout_s)
        message.wakeup = mode.wakeup()
        self._wakeup.set()
        while message.reply is None and (left_s := deadline - monotonic()) > 0:
            await message.wakeup.wait(left_s)
            if message.reply is None:
                self._take_turn(self._read)
        self._answers_at_once = monotonic() - started < _OWN_READ_MS / 1000
        if message.reply is None:
            raise self._outage.error()
        return message.reply

    def _waiting(self) -> list[_Message]:
        """A copy, which is made in one step, since any thread may change the table."""
        return list(self._unanswered.values())

    # Turns on the connection

    def _take_turn(self, then: Callable[[Connection], None] | None = None) -> bool:
        """Send what is due, and `then` use the connection. Neither step ever waits.

        Returns false if the connection is lost, or is in use. Its user then does the sending.
        """
        connection, self._needs_turn, had_turn = self._connection, True, False
        try:
            while connection and self._needs_turn and _popped(connection.turn):
                self._needs_turn, had_turn = False, True
                if not connection.in_flight.issuperset(self._unanswered):
                    self._send_due(connection)
                if then:
                    then(connection)
                connection.turn.append(True)
        except BaseException as error:
            # Nobody can tell how much was sent or read.
            self._drop(connection)
            if not _is_lost_connection(error):
                raise
            return False
        return had_turn

    def _send_due(self, connection: Connection) -> None:
        in_flight, may_retry = connection.in_flight, monotonic() >= self._outage.retry_at
        # A call that is waiting for room may need just the room that a settlement gives back.
        at_once, entries, size = bool(in_flight), [], 0
        for message in self._waiting():
            if len(in_flight) >= MAX_FRAME_MESSAGES or size >= MAX_MESSAGE_BYTES // 2:
                break
            if message.id in in_flight or (message.must_retry and not may_retry):
                continue
            # This comes before the check, so that a caller who is giving up cannot miss it.
            message.was_sent = True
            if message.id in self._unanswered:
                in_flight.add(message.id)
                entries.append(b'"%s":%s' % (message.id.encode(), message.payload))
                size += len(message.payload)
                at_once |= message.awaited
        if entries:
            connection.send(b"{%s}" % b",".join(entries), at_once)

    def _read(self, connection: Connection) -> None:
        for frame in connection.receive():
            replies: dict[str, Any] = json.loads(frame)
            if "error" in replies:
                self._outage.begin(replies["message"])
                raise ConnectionError
            for message_id, reply in replies.items():
                connection.in_flight.discard(message_id)
                if message := self._unanswered.get(message_id):
                    self._take_reply(message, reply)
            if self._outage.reason and not any(each.must_retry for each in self._waiting()):
                self._outage.end()

    def _take_reply(self, message: _Message, reply: Reply) -> None:
        if reply.get("error") == "unavailable":
            message.must_retry = True
            self._outage.begin(reply["message"])
        elif reply.get("state") == "unknown" and self._is_behind_a_retry(message):
            message.must_retry = True  # it may end a hold whose reservation is yet to be made
        else:
            self._answer(message, reply)

    def _is_behind_a_retry(self, message: _Message) -> bool:
        return any(each is not message and each.must_retry for each in self._waiting()[:1])

    def _answer(self, message: _Message, reply: Reply) -> None:
        message.reply = reply
        if message.wakeup:
            message.wakeup.set()
        if message.on_reply:
            self._to_call_back.append(message)
        if "error" in reply and not message.awaited:
            log.error("The Outlay sidecar turned a message down: %s", reply["message"])
        self._unanswered.pop(message.id, None)

    def _drop(self, connection: Connection | None) -> None:
        if connection is self._connection:
            self._connection = None
        self._wakeup.set()

    # The background thread

    def _run(self) -> None:
        busy_at = monotonic()
        while not self._closed:
            # This is set before looking for work, so that whoever adds some next wakes the thread.
            self._is_asleep = monotonic() - busy_at > _STAY_AWAKE_S
            if self._on_tick() or self._unanswered or self._to_call_back:
                self._is_asleep, busy_at = False, monotonic()
            self._wakeup.block(None if self._is_asleep else _TICK_MS / 1000)
            if self._unanswered and not (self._connection or self._closed):
                self._connect()
            if self._unanswered:
                self._read_in_background()
            self._call_back()

    def _connect(self) -> None:
        if monotonic() < self._outage.retry_at:
            return
        try:
            self._connection = Connection(self._settings)
            # A sidecar that drops each connection at once must not be hammered.
            self._outage.retry_at = monotonic() + 0.01
        except (OSError, ValueError) as error:
            self._outage.begin(getattr(error, "strerror", "") or str(error) or "it is silent")
        except ConfigError as error:
            self._outage.retry_at = monotonic() + 0.5
            for message in self._waiting():
                if message.awaited:
                    self._answer(message, {"error": "unauthorized", "message": str(error)})

    def _read_in_background(self) -> None:
        """Read once, and come straight back for more only if a caller is waiting."""
        self._take_turn(Connection.push)
        if not ((connection := self._connection) and connection.in_flight):
            self._drop_if_silent()
            return
        if wakeups.threads_are_green():
            wakeups.pause(0.001)  # a `select` that is not patched would stop them all
        else:
            connection.wait(_TICK_MS)
        self._take_turn(self._read)
        self._drop_if_silent()
        if any(message.wakeup for message in self._waiting()):
            self._wakeup.set()

    def _drop_if_silent(self) -> None:
        connection, oldest = self._connection, self._waiting()[:1]
        if connection and oldest:
            silent_s = monotonic() - max(connection.heard_at, oldest[0].made_at)
            if silent_s > self._settings.timeout_s / 2:
                self._outage.begin("it is silent")
                self._drop(connection)

    def _call_back(self) -> None:
        while self._to_call_back and not self._closed:
            message = self._to_call_back[0]  # it stays until it is done, for `flush` to see
            assert message.on_reply and message.reply is not None
            try:
                message.on_reply(message.reply)
            except Exception:
                log.exception("Could not act on the sidecar's reply.")
            self._to_call_back.popleft()


def _popped(turn: list[bool]) -> bool:
    try:
        return turn.pop()
    except IndexError:
        return False


def _is_lost_connection(error: BaseException) -> bool:
    """A TimeoutError with no number is not the socket's, but the program's own alarm."""
    has_number = isinstance(error, OSError) and error.errno is not None
    return has_number or isinstance(error, ConnectionError | json.JSONDecodeError)
