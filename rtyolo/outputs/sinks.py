"""What takes a run's JSON lines."""

from collections import Counter
from collections.abc import Callable
from time import perf_counter, sleep
from typing import Protocol

from rtyolo.errors import OutputError
from rtyolo.results import JsonLine
from rtyolo.system.control import Control, Grace
from rtyolo.system.queue import BoundedQueue
from rtyolo.system.stopwatch import Stopwatch

Dropped = Callable[[str, str, int], None]
"""Takes a source's name, the output's name, and how many of that source's lines the output lost."""

_GATHER_SECONDS = 0.004
"""Waking a thread costs more than writing a line, so lines that come quickly are left to gather."""

MOST_LINES = 256
MOST_EVENTS = 10_000
"""For each source. They are bounded apart, so that results never push events out."""


class Sink(Protocol):
    """One for a whole run, in the process that started it. Any thread may call these."""

    def put(self, line: JsonLine) -> None:
        """Never waits. Each source's lines come in order."""

    def wait_for_room(self, source: str) -> None:
        """A file calls this before each frame, so that none of its lines is dropped."""

    def ended(self, source: str) -> None:
        """The source has given its last line. Keep nothing for it."""

    def close(self) -> None:
        """Hand over what is left, in the time that `Grace` allows, and count the rest as dropped."""


class QueuedSink:
    """A thread and a queue in front of a `write` that may block, so that it holds up no camera."""

    def __init__(
        self,
        name: str,
        write: Callable[[JsonLine], object],
        control: Control,
        dropped: Dropped,
        *,
        finish: Callable[[], object] = lambda: None,
        events_only: bool = False,
        patient: bool = False,
    ) -> None:
        """`finish` follows the last write, on its thread. A `patient` sink is never taken for stalled."""
        self._name, self._write, self._finish = name, write, finish
        self._control, self._dropped = control, dropped
        self._events_only, self._patient = events_only, patient
        self._queue: BoundedQueue[JsonLine] = BoundedQueue()
        self._writing: JsonLine | None = None
        self._wrote_at = 0.0
        self._thread = control.spawn(name, self._work)

    def put(self, line: JsonLine) -> None:
        if line.event or not self._events_only:
            limit = (MOST_EVENTS if line.event else MOST_LINES) if line.live else None
            if self._queue.put(line, (line.source, bool(line.event)), limit):
                self._dropped(line.source, self._name, 1)

    def wait_for_room(self, source: str) -> None:
        self._queue.wait_for_room((source, self._events_only), MOST_LINES, self._control.stopping)

    def ended(self, source: str) -> None:
        pass

    def close(self) -> None:
        self._queue.close()
        closed_at = perf_counter()
        while self._thread.is_alive() and not self._given_up(closed_at):
            self._thread.join(0.05)
        if self._patient and self._thread.is_alive():
            self._control.fail(
                OutputError(f"{self._name} was still busy {Grace.RECORDINGS.value:g} s after the stop.")
            )
        for source, count in Counter(line.source for line in self._queue.take_all()).items():
            self._dropped(source, self._name, count)

    def _given_up(self, closed_at: float) -> bool:
        """A file's lines are waited for until the order to stop; a camera's, while they are being taken."""
        control = self._control
        if self._patient or perf_counter() < max(self._wrote_at, closed_at - Grace.FRAMES) + Grace.STALLED:
            return control.overdue(Grace.RECORDINGS)
        waiting = filter(None, (self._writing, *self._queue.waiting()))
        return control.stopping.is_set() or all(line.live for line in waiting)

    def _work(self, watch: Stopwatch) -> None:
        try:
            for line in self._queue:
                watch.lap("waiting", 0)
                self._writing = line
                self._write(line)
                watch.lap("write")
                self._wrote_at = watch.latest
                if self._queue.empty:
                    sleep(_GATHER_SECONDS)
        finally:
            self._finish()
