"""Detections, events and each camera's availability, sent to an MQTT broker."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable
from time import monotonic
from urllib.parse import quote, unquote

from rtyolo.errors import OptionError
from rtyolo.outputs.mqtt.broker import Broker, Presence
from rtyolo.outputs.mqtt.sender import Courier, Message
from rtyolo.results import Record
from rtyolo.settings.watching import RunOptions

_GOODBYE_SECONDS = 0.1


class MqttSink:
    name = "mqtt"

    def __init__(
        self,
        options: RunOptions,
        sources: list[str],
        on_drop: Callable[[str], object] = lambda source: None,
        stopping: threading.Event | None = None,
    ) -> None:
        """A wrong login or certificate is an error. A broker that is down is not.

        `on_drop` gets the `source` of each record that is lost. Until `stopping` is set, a file's records
        and `close` wait for a broker that is slow but answering.
        """
        self._broker = Broker.named_in(options)
        self._events_only = options.mqtt_events_only
        self._prefix = unquote(self._broker.url.path).strip("/") or "rtyolo"
        if re.search(r"[+#?@]|^\$", self._prefix) or not self._prefix.isprintable():
            raise OptionError("mqtt", "the topic prefix can't hold +, #, ? or @, or start with $.")
        self._topics = {source: f"{self._prefix}/{_level(source)}" for source in sources}
        self._courier = Courier(self._broker, on_drop, stopping or threading.Event())
        self._status = Presence(self._broker, f"{self._prefix}/status", online=True)
        self._cameras: dict[str, Presence] = {}

    def write(self, record: Record) -> None:
        # A still picture's `source` is its path, and a topic for each would have no end.
        topic, event = self._topics.get(record["source"], f"{self._prefix}/pictures"), record.get("event")
        if event in ("connected", "disconnected"):
            if camera := self._cameras.get(topic):
                camera.set(event == "connected")
            else:
                self._cameras[topic] = Presence(self._broker, f"{topic}/availability", event == "connected")
        if event or not self._events_only:
            payload = json.dumps(record, separators=(",", ":")).encode()
            message = Message(f"{topic}/{'events' if event else 'detections'}", payload, record["source"])
            self._courier.send(message, urgent=bool(event), may_wait="utc" not in record)

    def close(self) -> None:
        if self._courier.closing:
            return
        connections = [self._courier, *self._cameras.values(), self._status]
        for connection in connections:
            connection.close()
        deadline = monotonic() + _GOODBYE_SECONDS
        for connection in connections:
            connection.closed.wait(deadline - monotonic())


def _level(name: str) -> str:
    """A source's name as one level of a topic."""
    return "".join(
        quote(letter, "", errors="surrogateescape")
        if letter in "/+#%" or not letter.isprintable()
        else letter
        for letter in name
    )
