"""Carries a process's messages to the sidecar in order, and again after any failure.

Callers share one connection. A caller reads its own answer if it comes at once, which saves two
thread switches. All else falls to the keeper thread: slow answers, acknowledgements, reconnecting.
"""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from outlay.client.connection import Connection
from outlay.errors import ConfigError, SidecarUnavailable
from outlay.modes import Mode
from outlay.protocol import MAX_FRAME_MESSAGES, MAX_MESSAGE_BYTES, Message
from outlay.settings import Settings

log = logging.getLogger("outlay")

Then = Callable[[Message], None]

MAX_UNDELIVERED = 100_000
_TICK_MS = 40
_STAY_AWAKE_S = 2.0
# How long a caller looks out for its own answer. An event loop is held up for no longer.
_GLANCE_MS = 1


class _Letter:
    __slots__ = ("awaited", "future", "is_owed", "payload", "reply", "sent", "then", "withdrawn")

    def __init__(self, payload: bytes, then: Then | None, awaited: bool, is_owed: bool) -> None:
        self.payload, self.then, self.awaited, self.is_owed = payload, then, awaited, is_owed
        self.reply: Message | None = None
        self.future: Future[None] | None = None
        self.sent = self.withdrawn = False

    def deliver(self) -> None:
        assert self.reply is not None
        if future := self.future:
            future.set_result(None)
        elif not self.awaited and "error" in self.reply:
            log.error("The Outlay sidecar turned a message down: %s", self.reply["message"])
        if self.then:
            try:
                self.then(self.reply)
            except Exception:
                log.exception("Could not act on the sidecar's reply.")


class _Health:
    """Whether the sidecar is answering. Logs each change, and spaces out retries."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.fault: str | None = None
        self.retry_at = self._down_since = 0.0

    def went_down(self, reason: str) -> None:
        now = monotonic()
        if not self.fault:
            self._down_since = now
            address = self._settings.address
            log.warning("The Outlay sidecar at %s is unavailable: %s", address, reason)
        self.fault = reason
        self.retry_at = now + min((now - self._down_since) / 4, 0.5)

    def came_back(self) -> None:
        self.fault = None
        log.warning("The Outlay sidecar is answering again.")

    def is_given_up(self) -> bool:
        """When failing open, only the calls that meet the start of an outage wait."""
        down_s = monotonic() - self._down_since
        return self._settings.fail_open and down_s > self._settings.timeout_s

    def error(self) -> SidecarUnavailable:
        return SidecarUnavailable(
            f"The Outlay sidecar at {self._settings.address} gave no decision within "
            f"{self._settings.timeout_s:g} s ({self.fault or 'it is silent'}), so nothing was "
            "sent. Start it with `outlay serve`, or correct OUTLAY_URL."
        )


class Link:
    """`chores` is called on each of the keeper's ticks, and says whether it wants another."""

    def __init__(self, settings: Settings, chores: Callable[[], bool]) -> None:
        self._settings = settings
        self._chores = chores
        self._health = _Health(settings)
        self._connection: Connection | None = None
        self._lock = threading.Lock()  # over the connection and the three collections below
        self._reading = threading.Lock()
        self._queue: deque[_Letter] = deque()
        self._in_flight: deque[_Letter] = deque()
        self._parked: list[_Letter] = []  # the sidecar could not reach its store
        self._heard_at = 0.0
        self._closed = self._dormant = False
        self._is_near = True
        # Unlike a lock, a SimpleQueue may be used from a finalizer, whatever that interrupted.
        self._doorbell: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._keep, name="outlay-keeper", daemon=True).start()

    async def ask(
        self,
        mode: Mode,
        payload: bytes,
        undo: Callable[[], bytes] | None = None,
        patience_s: float = inf,
    ) -> Message:
        """If the caller gives up when the message may have arrived, `undo` is sent after it."""
        if self._health.fault and self._health.is_given_up():
            raise self._health.error()
        letter = _Letter(payload, None, awaited=True, is_owed=False)
        try:
            with self._lock:
                self._queue.append(letter)
                self._send_queued(at_once=True)
            if self._dormant:
                self._doorbell.put(None)
            if mode.blocking or self._is_near:
                self._glance(letter)
            return letter.reply or await self._leave_to_keeper(mode, letter, patience_s)
        except BaseException:
            with self._lock, suppress(ValueError):
                letter.withdrawn, letter.future = True, None  # its event loop may be closed soon
                self._queue.remove(letter)
            if undo and letter.sent:
                self.tell(undo())
            raise

    def tell(self, payload: bytes, then: Then | None = None, is_owed: bool = True) -> None:
        """Send with the next question, or within a tick. `then` gets the reply, in any thread.

        `flush` waits only for what `is_owed`. This never waits for the lock, since a finalizer may
        have interrupted the thread that holds it.
        """
        if self._closed or len(self._queue) + len(self._parked) >= MAX_UNDELIVERED:
            return  # a hold that is never settled expires, and is charged in full
        self._queue.append(_Letter(payload, then, awaited=False, is_owed=is_owed))
        if self._lock.acquire(blocking=False):
            try:
                # Another caller that is waiting may be waiting for just this.
                self._send_queued(at_once=bool(self._in_flight))
            finally:
                self._lock.release()
        if self._queue or self._dormant:
            self._doorbell.put(None)

    def flush(self) -> int:
        """Wait, for a bounded time, until all is delivered. Returns how many messages are not."""
        deadline = monotonic() + self._settings.timeout_s
        while (left := self._undelivered()) and monotonic() < deadline and not self._closed:
            self._doorbell.put(None)
            sleep(0.001)
        with self._reading:  # whoever read the last reply has passed it on
            return left

    def close(self) -> None:
        """Takes no lock, because after a fork one may be held by a thread that is not there."""
        self._closed = True
        self._doorbell.put(None)
        if connection := self._connection:
            connection.close()

    # Callers

    def _glance(self, letter: _Letter) -> None:
        if self._reading.acquire(blocking=False):
            try:
                while letter.reply is None and letter.sent and self._read(_GLANCE_MS):
                    pass
            finally:
                self._reading.release()

    async def _leave_to_keeper(self, mode: Mode, letter: _Letter, patience_s: float) -> Message:
        started, future = monotonic(), Future[None]()
        with self._lock:
            letter.future = future if letter.reply is None else None
        if letter.future:
            self._doorbell.put(None)
            await mode.wait(future, min(patience_s, self._settings.timeout_s))
            self._is_near = monotonic() - started < _GLANCE_MS / 1000
        if letter.reply is None:
            raise self._health.error()
        return letter.reply

    def _undelivered(self) -> int:
        with self._lock:
            letters = [*self._queue, *self._parked, *self._in_flight]
        return sum(letter.is_owed for letter in letters)

    # The wire. Methods that do not take the lock need it held.

    def _send_queued(self, at_once: bool) -> None:
        queue, in_flight = self._queue, self._in_flight
        while queue and self._connection and len(in_flight) < MAX_FRAME_MESSAGES:
            if not in_flight:
                self._heard_at = monotonic()
            payloads, size = [], 0
            while queue and len(in_flight) < MAX_FRAME_MESSAGES and size < MAX_MESSAGE_BYTES // 2:
                letter = queue.popleft()
                if not letter.withdrawn:
                    letter.sent = True
                    size += len(letter.payload)
                    in_flight.append(letter)
                    payloads.append(letter.payload)
            try:
                self._connection.send(b"[%s]" % b",".join(payloads), at_once)
            except OSError:
                self._disconnect()

    def _read(self, milliseconds: int) -> bool:
        """Hand out the replies that come within this time. Needs `_reading`."""
        connection = self._connection
        if not (connection and connection.wait(milliseconds)):
            return False
        answered: list[_Letter] = []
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
        for letter in answered:
            letter.deliver()
        return True

    def _take_replies(self, replies: list[Message], answered: list[_Letter]) -> None:
        self._heard_at = monotonic()
        for reply in replies:
            letter = self._in_flight.popleft()
            error = reply.get("error")
            if error == "unavailable":
                self._parked.append(letter)
                self._health.went_down(reply["message"])
                continue
            if self._parked and reply.get("state") == "unknown":
                self._parked.append(letter)  # it may have overtaken its own reservation
                continue
            letter.reply = reply
            if letter.future or letter.then or error:
                answered.append(letter)
            if self._health.fault and not self._parked:
                self._health.came_back()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._queue.extendleft(reversed(self._in_flight))
        self._in_flight.clear()
        self._doorbell.put(None)

    # The keeper

    def _keep(self) -> None:
        busy_at = monotonic()
        while not self._closed:
            # Said before looking for work, so that whoever brings some now will ring.
            self._dormant = monotonic() - busy_at > _STAY_AWAKE_S
            if self._chores() or self._queue or self._in_flight or self._parked:
                self._dormant, busy_at = False, monotonic()
            with suppress(Empty):
                self._doorbell.get(timeout=None if self._dormant else _TICK_MS / 1000)
                busy_at = monotonic()
                while True:
                    self._doorbell.get_nowait()
            if (self._queue or self._parked) and not self._closed:
                self._retry()
            if self._in_flight:
                self._read_all()

    def _retry(self) -> None:
        if monotonic() >= self._health.retry_at:
            with self._lock:
                self._queue.extendleft(reversed(self._parked))
                self._parked.clear()
            if not self._connection:
                self._connect()
        with self._lock:
            self._send_queued(at_once=True)

    def _connect(self) -> None:
        try:
            self._connection = Connection(self._settings)
            # A sidecar that drops each connection at once must not be hammered.
            self._health.retry_at = monotonic() + 0.01
        except (OSError, ValueError) as error:
            self._health.went_down(getattr(error, "strerror", "") or str(error) or "it is silent")
        except ConfigError as error:
            self._health.retry_at = monotonic() + 0.5
            with self._lock:
                for letter in [letter for letter in list(self._queue) if letter.awaited]:
                    self._queue.remove(letter)
                    letter.reply = {"error": "unauthorized", "message": str(error)}
                    letter.deliver()

    def _read_all(self) -> None:
        """Read once, and come straight back for more only if a caller is waiting."""
        with self._lock, suppress(OSError):
            if self._connection:
                self._connection.push()
        with self._reading:
            # A caller may have read everything while this thread waited its turn.
            has_heard = not self._in_flight or self._read(_TICK_MS)
        with self._lock:
            is_overdue = monotonic() - self._heard_at > self._settings.timeout_s / 2
            if self._in_flight and is_overdue and not has_heard:
                self._health.went_down("it is silent")
                self._disconnect()
            elif any(letter.future for letter in self._in_flight):
                self._doorbell.put(None)
