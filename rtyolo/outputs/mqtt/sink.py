"""Detections, events and each source's state, sent to an MQTT broker."""

from __future__ import annotations

import threading
from time import monotonic

from rtyolo.outputs.mqtt.broker import Broker, Presence
from rtyolo.outputs.mqtt.sender import Message, Sender
from rtyolo.outputs.mqtt.topics import Topics
from rtyolo.outputs.sinks import Dropped
from rtyolo.results import JsonLine
from rtyolo.settings.watching import RunOptions
from rtyolo.status import Monitor
from rtyolo.system.control import Control, Grace


class MqttSink:
    def __init__(self, options: RunOptions, monitor: Monitor, control: Control, dropped: Dropped) -> None:
        """A wrong login or certificate is an error. A broker that is down is not, until a file needs it."""
        self._broker = Broker.named_in(options)
        self._topics = Topics.under(self._broker.url.path)
        self._options, self._monitor, self._control = options, monitor, control
        self._sender = Sender(self._broker, control, dropped)
        self._status = Presence(self._broker, self._topics.status, control)
        self._cameras: dict[str, Presence] = {}
        self._lock = threading.Lock()

    def put(self, line: JsonLine) -> None:
        if line.event and line.event.event in ("connected", "disconnected"):
            self._set_available(line.source, line.event.event == "connected")
        if line.event or not self._options.mqtt_events_only:
            # A topic for each picture would have no end.
            name = "pictures" if line.still else line.source
            topic = self._topics.of(name, "events" if line.event else "detections")
            self._sender.send(Message(topic, line.text, line.source, not line.live), urgent=bool(line.event))

    def wait_for_room(self, source: str) -> None:
        # While a camera keeps the run going, a file can wait for as long as it takes.
        self._sender.wait_for_room(
            lambda: not any(s.live and s.state not in ("finished", "failed") for s in self._monitor.status())
        )

    def ended(self, source: str) -> None:
        with self._lock:
            camera = self._cameras.pop(source, None)
        if camera or any(status.live for status in self._monitor.status() if status.name == source):
            self._sender.send(Message(self._topics.of(source, "availability"), b"offline"))
        if camera:
            camera.close()

    def close(self) -> None:
        if self._sender.closing.is_set():
            return
        connections = [self._sender, *self._cameras.values(), self._status]
        for connection in connections:
            connection.close()
        until = monotonic() + Grace.GOODBYE
        for connection in connections:
            connection.join(until)

    def _set_available(self, source: str, online: bool) -> None:
        topic = self._topics.of(source, "availability")
        with self._lock:
            if camera := self._cameras.get(source):
                camera.set(online)
            elif online:
                self._cameras[source] = Presence(self._broker, topic, self._control)
            else:
                self._sender.send(Message(topic, b"offline"))
