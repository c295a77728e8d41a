"""Gets messages to an MQTT broker at QoS 1, and holds a bounded backlog while it is away."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, NamedTuple

from rtyolo.errors import OutputError
from rtyolo.outputs.mqtt.broker import Broker, Connection

log = logging.getLogger("rtyolo")

HELD_BYTES = 8_000_000
"""Of detections, and as much again of events."""
IN_FLIGHT = 100
"""Messages that the broker has yet to confirm. paho's own queue has no bound in bytes."""
PATIENCE_SECONDS = 3.0
"""A broker that owes an answer for this long is no longer waited for."""

_FLUSH_SECONDS = 0.3
"""After the order to stop."""


class Message(NamedTuple):
    topic: str
    payload: bytes
    source: str


class _Backlog:
    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self.bytes = 0

    def add(self, message: Message) -> list[Message]:
        """The oldest messages, if they had to go."""
        self.messages.append(message)
        self.bytes += len(message.payload)
        lost = []
        while self.bytes > HELD_BYTES:
            lost.append(self.take())
        return lost

    def take(self) -> Message:
        message = self.messages.popleft()
        self.bytes -= len(message.payload)
        return message


class Courier(Connection):
    def __init__(self, broker: Broker, on_drop: Callable[[str], object], stopping: threading.Event) -> None:
        super().__init__(broker)
        self._on_drop, self._stopping = on_drop, stopping
        self._urgent, self._ordinary = _Backlog(), _Backlog()
        self._unconfirmed: deque[Message] = deque()
        self._changed = threading.Condition()
        self._connected: bool | None = None
        self._owed_since = monotonic()
        self._starting, self._problem, self._refused = True, "", False
        self.client.on_publish = self._confirmed
        self.client.loop_start()
        with self._changed:
            self._changed.wait_for(lambda: self._connected is not None, PATIENCE_SECONDS)
            self._starting, refused = False, self._refused
            if self._connected is None:
                self.down("no answer", refused=False)
        if refused:
            self.close()
            raise OutputError(f"can't use {broker.url}: {self._problem}.")
        threading.Thread(target=self._deliver, name="mqtt send", daemon=True).start()

    def send(self, message: Message, urgent: bool, may_wait: bool) -> None:
        backlog = self._urgent if urgent else self._ordinary
        with self._changed:
            if not self._owed:
                self._owed_since = monotonic()
            if may_wait:
                self._wait_while(lambda: backlog.bytes > max(HELD_BYTES - len(message.payload), 0))
            self._drop(backlog.add(message))
            self._changed.notify_all()

    def up(self) -> None:
        with self._changed:
            if self._problem:
                log.info("%s: connected.", self.broker.url)
            self._connected, self._problem, self._refused = True, "", False
            self._owed_since = monotonic()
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
            self._wait_while(lambda: self._owed > 0)
            self._changed.wait_for(lambda: not self._connected or not self._owed, _FLUSH_SECONDS)
            self._drop([*self._unconfirmed, *self._urgent.messages, *self._ordinary.messages])
            self.closing = True
            self._changed.notify_all()
        super().close()

    @property
    def _owed(self) -> int:
        return len(self._urgent.messages) + len(self._ordinary.messages) + len(self._unconfirmed)

    def _wait_while(self, busy: Callable[[], bool]) -> None:
        """But only for a broker that keeps answering, and never after the order to stop."""
        while busy() and self._connected and monotonic() < self._owed_since + PATIENCE_SECONDS:
            if self._stopping.is_set():
                return
            self._changed.wait(0.05)

    def _drop(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._on_drop(message.source)

    def _deliver(self) -> None:
        def can_send() -> bool:
            return bool(self._connected) and len(self._unconfirmed) < min(IN_FLIGHT, self._owed)

        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.closing or can_send())
                if self.closing:
                    return
                message = (self._urgent if self._urgent.messages else self._ordinary).take()
                self._unconfirmed.append(message)
            # Outside the lock, since paho holds its own while it calls `_confirmed`.
            self.client.publish(message.topic, message.payload, qos=1)

    def _confirmed(self, *_: Any) -> None:
        with self._changed:
            self._unconfirmed.popleft()  # MQTT confirms in order.
            self._owed_since = monotonic()
            self._changed.notify_all()
