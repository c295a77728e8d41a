"""A worker in another process, here or on another machine. If it dies, it is started again."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import perf_counter, sleep
from typing import Any, Protocol

import numpy as np

from rtyolo.errors import DeviceError, SourceError
from rtyolo.picture import Picture
from rtyolo.pipeline.protocol import Ended, Figures, Listener, Loss, Task
from rtyolo.status import Preview, SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.stopwatch import Stopwatch, added
from rtyolo.workers.host import Orders, Report

log = logging.getLogger("rtyolo")

_REPORT_SECONDS = 0.03
_RETRY_SECONDS = 0.5
_MOST_BARREN_LIVES = 3
"""In a row, that end in a fatal error before any result."""


class WorkerLost(Exception):
    """It died, can't be reached, or is no longer waited for."""


class Link(Protocol):
    """The way to one `Host`. Its `str` names the worker. Any of these may raise WorkerLost."""

    def open(self, unwanted: Callable[[], bool]) -> int:
        """Start a new host, and say how many files it reads at once."""

    def call(self, method: str, *arguments: Any) -> Any:
        """Any thread may call a method of the host."""

    def carry(self, task: Task) -> Task:
        """Make sure that the host can read the task's source. Raises SourceError if it can't be sent."""

    def close(self) -> None:
        """End the host, which finishes its recordings if it still can."""


class RemoteWorker:
    def __init__(self, link: Link, listener: Listener, control: Control) -> None:
        self.files_at_once = 0
        self._link, self._listener, self._control = link, listener, control
        self._lock = threading.Lock()
        self._changes: dict[bool, deque[Task | str]] = {True: deque(), False: deque()}
        self._held: dict[str, tuple[bool, SourceStatus, float]] = {}
        """For each source: the queue that its task went by, its status, and when that was heard."""
        self._views: dict[str, _View] = {}
        self._figures = self._earlier = Figures({}, {}, 0)
        self._closed = self._lost = False
        self._fatal: DeviceError | None = None
        self._keeper = control.spawn(str(link), self._keep)

    def add(self, task: Task) -> None:
        name, live = task.source.name, task.source.reader.live
        with self._lock:
            self._held[name] = live, task.earlier or SourceStatus(name, live), perf_counter()
            self._changes[live].append(task)

    def remove(self, source: str) -> None:
        with self._lock:
            if source in self._held:
                self._changes[self._held[source][0]].append(source)

    def status(self, source: str) -> SourceStatus | None:
        held = self._held.get(source)
        return held[1].aged(perf_counter() - held[2]) if held else None

    def preview(self, source: str) -> Preview | None:
        status = self.status(source)
        if not status or not status.detected or status.state != "running":
            return None
        if not (view := self._views.get(source)) or view.frames != status.frames:
            self._views[source] = view = _View(self._link, source, status.frames)
        return view

    def figures(self) -> Figures:
        now, earlier = self._figures, self._earlier
        stages, seconds = added(earlier.stages, now.stages), earlier.seconds + now.seconds
        return Figures(stages, earlier.engines | now.engines, seconds)

    def close(self) -> None:
        self._closed = True
        self._keeper.join()

    def _keep(self, _: Stopwatch) -> None:
        barren = 0
        try:
            while not self._unwanted():
                self._live()
                barren = barren + 1 if self._fatal and not self._figures.seconds else 0
                if self._fatal and barren >= _MOST_BARREN_LIVES:
                    raise self._fatal
                if self._lost and not self._unwanted():
                    why = f": {self._fatal}" if self._fatal else "."
                    log.warning(
                        "%s was lost, with %s%s", self._link, ", ".join(self._held) or "no source", why
                    )
                self._earlier, self._figures = self.figures(), Figures({}, {}, 0)
                self._give_back()
                if not self._closed:
                    self._control.stopping.wait(_RETRY_SECONDS)
        except BaseException as error:
            self._control.fail(error)
        while not self._closed:  # The run may yet hand over a source that it had in hand.
            self._give_back()
            sleep(_REPORT_SECONDS)

    def _unwanted(self) -> bool:
        return self._closed or self._control.stopping.is_set()

    def _live(self) -> None:
        """From a host's start to its end."""
        self._lost, self._fatal = False, None
        try:
            self.files_at_once = self._link.open(self._unwanted)
            self._control.wake()
            files = self._control.spawn(f"{self._link} files", partial(self._exchange, False))
            try:
                self._exchange(True, Stopwatch())
            finally:
                files.join()
        except WorkerLost:
            self._lost = True
        finally:
            self.files_at_once = 0
            self._link.close()

    def _exchange(self, live: bool, _: Stopwatch) -> None:
        try:
            while not (self._closed or self._lost):
                changes = self._changes[live]
                if live or any(not held[1].live for held in tuple(self._held.values())):
                    due = [self._carried(changes.popleft()) for _ in range(len(changes))]
                    stop, others = self._control.stopping.is_set(), self._listener.has_others()
                    self._take(self._link.call("exchange", live, Orders([*filter(None, due)], stop, others)))
                sleep(_REPORT_SECONDS)
        except WorkerLost:
            pass
        finally:
            self._lost = not self._closed

    def _carried(self, change: Task | str) -> Task | str | None:
        if isinstance(change, str):
            return change
        try:
            earlier = change.earlier and self.status(change.source.name)  # Older, by the worker's start.
            return self._link.carry(replace(change, earlier=earlier))
        except SourceError as error:
            status = replace(self._held.pop(change.source.name)[1], state="failed", problem=str(error))
            self._listener.hear(Loss(status.name, status.live, str(error)))
            self._listener.hear(Ended(status.name, status.live, status))
            return None

    def _take(self, report: Report) -> None:
        for level, line in report.notes:
            log.log(level, "%s", line)
        if isinstance(report.error, DeviceError):  # CUDA can't recover within a process.
            self._fatal = report.error
        elif report.error:
            self._control.fail(report.error)
        self._figures, now = report.figures, perf_counter()
        with self._lock:
            for status in report.statuses:
                if held := self._held.get(status.name):
                    self._held[status.name] = held[0], status, now
        for message in report.messages:
            if isinstance(message, Ended):
                if self._fatal:
                    continue
                self._held.pop(message.source, None)
                self._views.pop(message.source, None)
            elif not message.live:
                self._listener.wait_for_room(message.source)
            self._listener.hear(message)
        if self._fatal:
            raise WorkerLost

    def _give_back(self) -> None:
        with self._lock:
            statuses = [*filter(None, map(self.status, self._held))]
            self._held, self._views, self._changes = {}, {}, {True: deque(), False: deque()}
        for status in statuses:
            self._listener.hear(Ended(status.name, status.live, status, interrupted=True))


@dataclass(eq=False)
class _View:
    """A picture leaves its worker only when it is looked at. It is black if the worker has just gone."""

    link: Link
    source: str
    frames: int

    @cached_property
    def picture(self) -> Picture:
        found = None
        with suppress(WorkerLost):
            found = self.link.call("picture", self.source)
        return found or Picture((np.zeros((9, 16, 3), np.uint8),))
