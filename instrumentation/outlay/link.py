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
from queue import Empty, SimpleQueue
from time import monotonic, sleep

from outlay.connection import Connection
from outlay.errors import ConfigError, SidecarUnavailable
from outlay.protocol import MAX_FRAME_MESSAGES, MAX_MESSAGE_BYTES, Message
from outlay.settings import Settings
from outlay.waiting import Mode

log = logging.getLogger("outlay")

Then = Callable[[Message], None]

MAX_UNDELIVERED = 100_000
_MAX_FRAMES_IN_FLIGHT = 8
_TICK_S = 0.1
_STAY_AWAKE_S = 2.0
# How long a caller looks out for its own answer. An event loop is held up for no longer.
_GLANCE_MS = 1


class _Letter:
    __slots__ = ("awaited", "future", "payload", "reply", "sent", "then", "withdrawn")

    def __init__(self, payload: bytes, then: Then | None = None, awaited: bool = False) -> None:
        self.payload, self.then, self.awaited = payload, then, awaited
        self.reply: Message | None = None
        self.future: Future[None] | None = None
        self.sent = self.withdrawn = False


class Link:
    """`chores` is called on each of the keeper's ticks, and says whether it wants another."""

    def __init__(self, settings: Settings, chores: Callable[[], bool]) -> None:
        self._settings = settings
        self._chores = chores
        self._connection: Connection | None = None
        self._lock = threading.Lock()  # over the connection and the three collections below
        self._reading = threading.Lock()
        self._queue: deque[_Letter] = deque()
        self._in_flight: deque[list[_Letter]] = deque()
        self._parked: list[_Letter] = []  # the sidecar could not reach its store
        self._is_awaited = False  # the last frame in flight has a caller waiting on it
        self._heard_at = 0.0
        self._fault: str | None = None
        self._down_since = self._retry_at = 0.0
        self._closed = self._dormant = False
        self._is_near = True
        # Unlike a lock, a SimpleQueue may be used from a finalizer, whatever that interrupted.
        self._doorbell: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._keep, name="outlay-keeper", daemon=True).start()

    async def ask(
        self, mode: Mode, payload: bytes, undo: Callable[[], bytes] | None = None
    ) -> Message:
        """If the caller gives up when the message may have arrived, `undo` is sent after it."""
        if self._fault and self._settings.fail_open and self._has_been_down_long():
            self._doorbell.put(None)
            raise self._unavailable()
        letter = _Letter(payload, awaited=True)
        started = monotonic()
        try:
            with self._lock:
                self._queue.append(letter)
                self._send_queued()
            if self._dormant:
                self._doorbell.put(None)
            if mode.blocking or self._is_near:
                self._glance(letter)
            if letter.reply is None:
                await self._leave_to_keeper(mode, letter)
            self._is_near = monotonic() - started < 3 * _GLANCE_MS / 1000
            if letter.reply is None:
                raise self._unavailable()
        except BaseException:
            with self._lock, suppress(ValueError):
                letter.withdrawn = True
                self._queue.remove(letter)
            if undo and letter.sent:
                self.tell(undo())
            raise
        return letter.reply

    def tell(self, payload: bytes, then: Then | None = None) -> None:
        """Send without waiting. `then` gets the reply, in whichever thread reads it.

        Never waits for the lock: a finalizer may have interrupted the thread that holds it.
        """
        if self._closed or len(self._queue) >= MAX_UNDELIVERED:
            return  # a hold that is never settled expires, and is charged in full
        self._queue.append(_Letter(payload, then))
        if self._lock.acquire(blocking=False):
            try:
                self._send_queued()
            finally:
                self._lock.release()
        if then or self._queue or self._dormant:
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
                while letter.reply is None and self._read(_GLANCE_MS):
                    if not letter.sent:
                        break
            finally:
                self._reading.release()

    async def _leave_to_keeper(self, mode: Mode, letter: _Letter) -> None:
        with self._lock:
            if letter.reply is not None:
                return
            letter.future = future = Future[None]()
        self._doorbell.put(None)
        await mode.wait(future, self._settings.timeout_s)
        if future.done():
            future.result()

    def _has_been_down_long(self) -> bool:
        return monotonic() - self._down_since > self._settings.timeout_s

    def _unavailable(self) -> SidecarUnavailable:
        return SidecarUnavailable(
            f"The Outlay sidecar at {self._settings.address} gave no decision within "
            f"{self._settings.timeout_s:g} s ({self._fault or 'it is silent'}), so nothing was "
            "sent. Start it with `outlay serve`, or correct OUTLAY_URL."
        )

    def _undelivered(self) -> int:
        with self._lock:
            letters = [*self._queue, *self._parked, *(x for f in self._in_flight for x in f)]
        return sum(not letter.withdrawn for letter in letters)

    # The wire. Methods that do not take the lock need it held.

    def _send_queued(self) -> None:
        """While an answer is awaited, later messages gather, and leave in one frame."""
        while self._queue and self._connection and not self._is_awaited:
            if len(self._in_flight) >= _MAX_FRAMES_IN_FLIGHT:
                return
            frame, size = list[_Letter](), 0
            while self._queue and len(frame) < MAX_FRAME_MESSAGES and size < MAX_MESSAGE_BYTES // 2:
                letter = self._queue.popleft()
                if not letter.withdrawn:
                    letter.sent = True
                    size += len(letter.payload)
                    self._is_awaited |= letter.awaited
                    frame.append(letter)
            if not self._in_flight:
                self._heard_at = monotonic()
            self._in_flight.append(frame)
            try:
                self._connection.send(b"[%s]" % b",".join([each.payload for each in frame]))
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
            self._send_queued()
        for letter in answered:
            _deliver(letter)
        return True

    def _take_replies(self, replies: list[Message], answered: list[_Letter]) -> None:
        pairs = list(zip(self._in_flight[0], replies, strict=True))
        self._in_flight.popleft()
        self._heard_at = monotonic()
        if not self._in_flight:
            self._is_awaited = False
        for letter, reply in pairs:
            if reply.get("error") == "unavailable":
                self._parked.append(letter)
                self._went_down(reply["message"])
                continue
            letter.reply = reply
            if letter.future or not letter.awaited:
                answered.append(letter)
            if self._fault and not self._parked:
                self._fault = None
                log.warning("The Outlay sidecar is answering again.")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._is_awaited = None, False
        while self._in_flight:
            self._queue.extendleft(reversed(self._in_flight.pop()))
        self._doorbell.put(None)

    def _went_down(self, reason: str) -> None:
        now = monotonic()
        if not self._fault:
            self._down_since = now
            log.warning(
                "The Outlay sidecar at %s is unavailable: %s", self._settings.address, reason
            )
        self._fault = reason
        self._retry_at = now + min(max((now - self._down_since) / 4, 0.02), 0.5)

    # The keeper

    def _keep(self) -> None:
        busy_at = monotonic()
        while not self._closed:
            # Said before looking for work, so that whoever brings some now will ring.
            self._dormant = monotonic() - busy_at > _STAY_AWAKE_S
            if self._chores() or self._queue or self._in_flight or self._parked:
                self._dormant, busy_at = False, monotonic()
            with suppress(Empty):
                self._doorbell.get(timeout=None if self._dormant else _TICK_S)
                busy_at = monotonic()
                while True:
                    self._doorbell.get_nowait()
            if not self._closed:
                self._retry()
                self._read_all()

    def _retry(self) -> None:
        if monotonic() < self._retry_at:
            return
        with self._lock:
            self._queue.extendleft(reversed(self._parked))
            self._parked.clear()
        if self._queue and not self._connection:
            self._connect()
        with self._lock:
            self._send_queued()

    def _connect(self) -> None:
        try:
            self._connection = Connection(self._settings)
            # A sidecar that drops each connection at once must not be hammered.
            self._retry_at = monotonic() + 0.01
        except OSError as error:
            self._went_down(error.strerror or str(error) or "it is silent")
        except ConfigError as error:
            self._retry_at = monotonic() + 0.5
            with self._lock:
                for letter in list(self._queue):
                    if letter.future and not letter.future.done():
                        letter.future.set_exception(ConfigError(str(error)))

    def _read_all(self) -> None:
        """Read for one tick at most, so that chores are still done."""
        until = monotonic() + _TICK_S
        while self._in_flight and monotonic() < until and not self._closed:
            with self._reading:
                # A caller may have read everything while this thread waited its turn.
                if not self._in_flight or self._read(int(_TICK_S * 1000)):
                    if not self._is_anyone_waiting():
                        return
                    continue
            with self._lock:
                if self._in_flight and monotonic() - self._heard_at > self._settings.timeout_s / 2:
                    self._went_down("it is silent")
                    self._disconnect()
                elif self._connection:
                    with suppress(OSError):
                        self._connection.flush()
        if self._in_flight:
            self._doorbell.put(None)

    def _is_anyone_waiting(self) -> bool:
        with self._lock:
            in_flight = (letter for frame in self._in_flight for letter in frame)
            return bool(self._queue) or any(letter.future or letter.then for letter in in_flight)


def _deliver(letter: _Letter) -> None:
    assert letter.reply is not None
    if letter.future and not letter.future.done():
        letter.future.set_result(None)
    elif not letter.awaited and "error" in letter.reply:
        log.error("The Outlay sidecar turned a message down: %s", letter.reply["message"])
    if letter.then:
        try:
            letter.then(letter.reply)
        except Exception:
            log.exception("Could not finish a span.")
