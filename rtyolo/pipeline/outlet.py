"""A thread and a queue for each taker of results, so that a stalled one holds up no camera."""

from collections.abc import Callable
from typing import Any

from rtyolo.results import Event, Record, Result, Sink
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.queue import BoundedQueue
from rtyolo.system.stopwatch import Stopwatch

_MOST_LINES = 256
"""For each source. Its events have as much room again, so results never push them out."""


class Outlet:
    """Feeds a sink with records, which hold no frame, or a callback with events."""

    def __init__(self, taker: Sink | Callable[[Event], object], control: Control) -> None:
        self.sink = None if callable(taker) else taker
        self._take: Callable[[Any], object] = taker if callable(taker) else taker.write
        self.name = self.sink.name if self.sink else "on_event"
        self._control = control
        self._outbox: BoundedQueue[Any] = BoundedQueue()
        self._thread = control.spawn(self.name, self._work)

    def put(self, item: Result | Event, source: SourceStatus) -> None:
        if self.sink:
            self.put_record(item.to_record(), source)
        elif isinstance(item, Event):
            self._queue(item, True, source)

    def put_record(self, record: Record, source: SourceStatus) -> None:
        self._queue(record, "event" in record, source)

    def wait_for_room(self, source: SourceStatus) -> None:
        self._outbox.wait_for_room((source.name, not self.sink), _MOST_LINES, self._control.stopping)

    def close(self) -> None:
        self._outbox.close()

    def wait(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def abandon(self, sources: dict[str, SourceStatus]) -> None:
        key: Any
        for key, count in self._outbox.abandon().items():
            sources[key[0]].drop(self.name, count)

    def _queue(self, item: Record | Event, is_event: bool, source: SourceStatus) -> None:
        if self._outbox.put(item, (source.name, is_event), _MOST_LINES if source.live else None):
            source.drop(self.name)

    def _work(self, watch: Stopwatch) -> None:
        try:
            for item in self._outbox:
                watch.lap("waiting", 0)
                self._take(item)
                watch.lap("write")
        finally:
            if self.sink:
                self.sink.close()
