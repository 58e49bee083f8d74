"""Carries a process's messages to the sidecar in order, and again after any failure.

Callers share one connection. A caller reads its own reply if it comes at once, which saves two
thread switches. A background thread does the rest: it reads slow replies and those that nobody
waits for, and it reconnects.
"""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any

from outlay.client.connection import Connection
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
    payload: bytes
    on_reply: OnReply | None
    awaited: bool  # a caller is waiting for the reply
    must_arrive: bool
    reply: Reply | None = None
    future: Future[None] | None = None  # set while the caller leaves the reading to the thread
    sent: bool = False
    withdrawn: bool = False

    def deliver(self) -> None:
        assert self.reply is not None
        if future := self.future:
            future.set_result(None)
        elif not self.awaited and "error" in self.reply:
            log.error("The Outlay sidecar turned a message down: %s", self.reply["message"])
        if self.on_reply:
            try:
                self.on_reply(self.reply)
            except Exception:
                log.exception("Could not act on the sidecar's reply.")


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
        self._lock = threading.Lock()  # over the connection and the three collections below
        self._reading = threading.Lock()
        self._queue: deque[_Message] = deque()
        self._in_flight: deque[_Message] = deque()
        self._to_retry: list[_Message] = []  # the sidecar could not reach its store for these
        self._last_reply_at = 0.0
        self._closed = self._is_asleep = False
        self._answers_at_once = True
        # This wakes the background thread. Unlike an Event, it is safe to use from a finalizer.
        self._wakeup: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._run, name="outlay", daemon=True).start()

    async def ask(
        self,
        mode: Mode,
        payload: bytes,
        undo: Callable[[], bytes] | None = None,
        timeout_s: float = inf,
    ) -> Reply:
        """If the caller gives up when the message may have arrived, `undo` is sent after it."""
        if self._outage.reason and self._outage.is_long():
            raise self._outage.error()
        message = _Message(payload, None, awaited=True, must_arrive=False)
        try:
            with self._lock:
                self._queue.append(message)
                self._send_queued(at_once=True)
            if self._is_asleep:
                self._wakeup.put(None)
            if mode.blocking or self._answers_at_once:
                self._read_own_reply(message)
            return message.reply or await self._wait_for_reply(mode, message, timeout_s)
        except BaseException:
            with self._lock, suppress(ValueError):
                message.withdrawn, message.future = True, None  # its event loop may be closed soon
                self._queue.remove(message)
            if undo and message.sent:
                self.tell(undo())
            raise

    def tell(
        self, payload: bytes, on_reply: OnReply | None = None, must_arrive: bool = True
    ) -> None:
        """Send with the next `ask`, or within a tick. `on_reply` may be called in any thread.

        `flush` waits only for the messages that `must_arrive`. This method never waits for the
        lock, since it may be running in a finalizer that interrupted the lock's holder.
        """
        if self._closed or len(self._queue) + len(self._to_retry) >= MAX_UNDELIVERED:
            return  # a hold that is never settled expires, and is charged in full
        self._queue.append(_Message(payload, on_reply, awaited=False, must_arrive=must_arrive))
        if self._lock.acquire(blocking=False):
            try:
                # A call that is waiting for room may need just the room that this gives back.
                self._send_queued(at_once=bool(self._in_flight))
            finally:
                self._lock.release()
        if self._queue or self._is_asleep:
            self._wakeup.put(None)

    def flush(self) -> int:
        """Wait, for a bounded time, until all is delivered. Returns how many messages are not."""
        deadline = monotonic() + self._settings.timeout_s
        while (left := self._undelivered()) and monotonic() < deadline and not self._closed:
            self._wakeup.put(None)
            sleep(0.001)
        with self._reading:  # so that whoever read the last reply has delivered it
            return left

    def close(self) -> None:
        """Takes no lock, because after a fork one may be held by a thread that is not there."""
        self._closed = True
        self._wakeup.put(None)
        if connection := self._connection:
            connection.close()

    # Callers

    def _read_own_reply(self, message: _Message) -> None:
        if self._reading.acquire(blocking=False):
            try:
                while message.reply is None and message.sent and self._read(_OWN_READ_MS):
                    pass
            finally:
                self._reading.release()

    async def _wait_for_reply(self, mode: Mode, message: _Message, timeout_s: float) -> Reply:
        started, future = monotonic(), Future[None]()
        with self._lock:
            message.future = future if message.reply is None else None
        if message.future:
            self._wakeup.put(None)
            await mode.wait(future, min(timeout_s, self._settings.timeout_s))
            self._answers_at_once = monotonic() - started < _OWN_READ_MS / 1000
        if message.reply is None:
            raise self._outage.error()
        return message.reply

    def _undelivered(self) -> int:
        with self._lock:
            messages = [*self._queue, *self._to_retry, *self._in_flight]
        return sum(message.must_arrive for message in messages)

    # Sending and receiving. A method that does not take the lock needs it held.

    def _send_queued(self, at_once: bool) -> None:
        queue, in_flight = self._queue, self._in_flight
        while queue and self._connection and len(in_flight) < MAX_FRAME_MESSAGES:
            if not in_flight:
                self._last_reply_at = monotonic()
            payloads, size = [], 0
            while queue and len(in_flight) < MAX_FRAME_MESSAGES and size < MAX_MESSAGE_BYTES // 2:
                message = queue.popleft()
                if not message.withdrawn:
                    message.sent = True
                    size += len(message.payload)
                    in_flight.append(message)
                    payloads.append(message.payload)
            try:
                self._connection.send(b"[%s]" % b",".join(payloads), at_once)
            except OSError:
                self._disconnect()

    def _read(self, milliseconds: int) -> bool:
        """Deliver the replies that come within this time. The caller holds `_reading`."""
        connection = self._connection
        if not (connection and connection.wait(milliseconds)):
            return False
        answered: list[_Message] = []
        with self._lock:
            if connection is not self._connection:
                return False
            try:
                for frame in connection.receive():
                    self._take_replies(json.loads(frame), answered)
            except BaseException as error:
                # Bytes may have been lost, even to an interrupt: start again on a new connection.
                self._disconnect()
                if not isinstance(error, OSError | ValueError | IndexError):
                    raise
            self._send_queued(at_once=True)
        for message in answered:
            message.deliver()
        return True

    def _take_replies(self, replies: list[Reply], answered: list[_Message]) -> None:
        self._last_reply_at = monotonic()
        for reply in replies:
            message = self._in_flight.popleft()
            error = reply.get("error")
            if error == "unavailable":
                self._to_retry.append(message)
                self._outage.begin(reply["message"])
                continue
            if self._to_retry and reply.get("state") == "unknown":
                # This may end a hold whose reservation is still waiting to be tried again.
                self._to_retry.append(message)
                continue
            message.reply = reply
            if message.future or message.on_reply or error:
                answered.append(message)
            if self._outage.reason and not self._to_retry:
                self._outage.end()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._queue.extendleft(reversed(self._in_flight))
        self._in_flight.clear()
        self._wakeup.put(None)

    # The background thread

    def _run(self) -> None:
        busy_at = monotonic()
        while not self._closed:
            # This is set before looking for work, so that whoever adds some next wakes the thread.
            self._is_asleep = monotonic() - busy_at > _STAY_AWAKE_S
            if self._on_tick() or self._queue or self._in_flight or self._to_retry:
                self._is_asleep, busy_at = False, monotonic()
            with suppress(Empty):
                self._wakeup.get(timeout=None if self._is_asleep else _TICK_MS / 1000)
                busy_at = monotonic()
                while True:
                    self._wakeup.get_nowait()
            if (self._queue or self._to_retry) and not self._closed:
                self._retry()
            if self._in_flight:
                self._read_in_background()

    def _retry(self) -> None:
        if monotonic() >= self._outage.retry_at:
            with self._lock:
                self._queue.extendleft(reversed(self._to_retry))
                self._to_retry.clear()
            if not self._connection:
                self._connect()
        with self._lock:
            self._send_queued(at_once=True)

    def _connect(self) -> None:
        try:
            self._connection = Connection(self._settings)
            # A sidecar that drops each connection at once must not be hammered.
            self._outage.retry_at = monotonic() + 0.01
        except (OSError, ValueError) as error:
            self._outage.begin(getattr(error, "strerror", "") or str(error) or "it is silent")
        except ConfigError as error:
            self._outage.retry_at = monotonic() + 0.5
            with self._lock:
                for message in [message for message in list(self._queue) if message.awaited]:
                    self._queue.remove(message)
                    message.reply = {"error": "unauthorized", "message": str(error)}
                    message.deliver()

    def _read_in_background(self) -> None:
        """Read once, and come straight back for more only if a caller is waiting."""
        with self._lock, suppress(OSError):
            if self._connection:
                self._connection.push()
        with self._reading:
            # A caller may have read everything while this thread waited its turn.
            has_read = not self._in_flight or self._read(_TICK_MS)
        with self._lock:
            is_overdue = monotonic() - self._last_reply_at > self._settings.timeout_s / 2
            if self._in_flight and is_overdue and not has_read:
                self._outage.begin("it is silent")
                self._disconnect()
            elif any(message.future for message in self._in_flight):
                self._wakeup.put(None)
