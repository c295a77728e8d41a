"""Gets messages to an MQTT broker at QoS 1, and holds a bounded backlog while it is away."""

from __future__ import annotations

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, NamedTuple

from rtyolo.errors import OutputError
from rtyolo.outputs.mqtt.broker import Broker, Connection
from rtyolo.outputs.sinks import Dropped
from rtyolo.system.control import Control, Grace
from rtyolo.system.stopwatch import Stopwatch

log = logging.getLogger("rtyolo")

HELD_BYTES = 8_000_000
"""For each of the backlog's lanes."""
IN_FLIGHT = 100
"""Messages that the broker has yet to confirm. paho's own queue has no bound in bytes."""
PATIENCE_SECONDS = Grace.BROKER

_FIRST_ANSWER_SECONDS = 3.0


class Message(NamedTuple):
    topic: str
    payload: bytes
    source: str | None = None
    """Whose loss it would be. None for a retained state, which is said again on each connection."""
    from_file: bool = False


class _Lane(deque[Message]):
    bytes = 0

    def add(self, message: Message) -> None:
        self.append(message)
        self.bytes += len(message.payload)

    def take(self) -> Message:
        self.bytes -= len(self[0].payload)
        return self.popleft()


class Sender(Connection):
    def __init__(self, broker: Broker, control: Control, dropped: Dropped) -> None:
        super().__init__(broker)
        self.connections = 0
        self._control, self._dropped = control, dropped
        # In the order of sending. A camera's lanes lose their oldest; a file waits for room in its own.
        self._lanes = self._urgent, self._ordinary, self._files = _Lane(), _Lane(), _Lane()
        self._unconfirmed: deque[Message] = deque()
        self._changed = threading.Condition()
        self._connected: bool | None = None
        self._owed_since = monotonic()
        self._starting, self._problem, self._refused = True, "", False
        self.client.on_publish = self._confirmed
        self.start(control)
        with self._changed:
            self._changed.wait_for(lambda: self._connected is not None, _FIRST_ANSWER_SECONDS)
            self._starting, refused = False, self._refused
            if self._connected is None:
                self.down("no answer", refused=False)
        if refused:
            super().close()
            raise OutputError(f"can't use {broker.url}: {self._problem}.")
        control.spawn("mqtt send", self._deliver)

    @property
    def keeping_up(self) -> bool:
        """Whether there is room for what could as well be sent later."""
        return bool(self._connected) and self._urgent.bytes < HELD_BYTES / 2

    def send(self, message: Message, urgent: bool = True) -> None:
        lane = self._files if message.from_file else self._urgent if urgent else self._ordinary
        with self._changed:
            if not self._owed:
                self._owed_since = monotonic()
            lost = [message] if self.closing.is_set() else []
            if not lost:
                lane.add(message)
            while lane.bytes > HELD_BYTES and not message.from_file:
                lost.append(lane.take())
            self._changed.notify_all()
        self._count(lost)

    def wait_for_room(self, may_fail: Callable[[], bool]) -> None:
        """Ends the run if a file has waited too long for the broker, and `may_fail`."""
        while (self._files.bytes > HELD_BYTES or self._overdue) and not self._control.stopping.is_set():
            if self._overdue and may_fail():
                self._fail()
            else:
                with self._changed:
                    self._changed.wait(0.1)

    def up(self) -> None:
        with self._changed:
            if self._problem:
                log.info("%s: connected.", self.broker.url)
            self._connected, self._problem, self._refused = True, "", False
            self.connections += 1
            self._changed.notify_all()

    def down(self, reason: str, refused: bool) -> None:
        with self._changed:
            if self._connected is not False or (refused and not self._refused):
                self._problem, self._refused = reason, refused
                if not (refused and self._starting):
                    log.warning("%s: %s. Retrying.", self.broker.url, reason)
            self._connected = False
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            while self._owed and self._worth_waiting():
                self._changed.wait(0.05)
            lost = [message for lane in (self._unconfirmed, *self._lanes) for message in lane]
            self.closing.set()
            self._changed.notify_all()
        super().close()
        self._count(lost)
        if any(message.from_file for message in lost):
            self._fail()

    @property
    def _owed(self) -> int:
        return sum(map(len, self._lanes)) + len(self._unconfirmed)

    @property
    def _overdue(self) -> bool:
        return monotonic() > self._owed_since + PATIENCE_SECONDS and self._owed > 0

    def _worth_waiting(self) -> bool:
        """A file's lines are waited for until the order to stop; a camera's, while they are being taken."""
        from_file = self._files or any(message.from_file for message in self._unconfirmed)
        if from_file and not self._control.stopping.is_set():
            return not self._overdue
        answering = self._connected and monotonic() < self._owed_since + Grace.STALLED
        return bool(answering) and not self._control.overdue(Grace.RECORDINGS)

    def _fail(self) -> None:
        problem = self._problem or "it has stopped answering"
        self._control.fail(OutputError(f"results did not reach {self.broker.url}: {problem}."))

    def _count(self, lost: Iterable[Message]) -> None:
        for source, count in Counter(message.source for message in lost if message.source).items():
            self._dropped(source, "mqtt", count)

    def _deliver(self, watch: Stopwatch) -> None:
        def can_send() -> bool:
            return bool(self._connected) and len(self._unconfirmed) < IN_FLIGHT and any(self._lanes)

        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.closing.is_set() or can_send())
                if self.closing.is_set():
                    return
                message = next(filter(None, self._lanes)).take()
                self._unconfirmed.append(message)
            watch.lap("waiting", 0)
            # Outside the lock, since paho holds its own while it calls `_confirmed`.
            self.client.publish(message.topic, message.payload, qos=1, retain=message.source is None)
            watch.lap("write")

    def _confirmed(self, *_: Any) -> None:
        with self._changed:
            self._unconfirmed.popleft()  # MQTT confirms in order.
            self._owed_since = monotonic()
            self._changed.notify_all()
