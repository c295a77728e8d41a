"""Shares one detector among sources, in turn."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rtyolo.detect.detector import Detector
from rtyolo.detect.pool import LanePool
from rtyolo.detections import Detections
from rtyolo.picture import Picture
from rtyolo.results import Moment, Result
from rtyolo.system.control import Control
from rtyolo.system.stopwatch import Stopwatch
from rtyolo.thresholds import Thresholds


@dataclass(eq=False, slots=True)
class Ticket:
    """One frame on its way through."""

    moment: Moment
    picture: Picture
    arrived: float
    lasts: float
    connection: int
    """Boxes are never carried from one connection to the next."""
    detections: Detections | None = None
    result: Result | None = None
    returned: bool = False
    """The detector has finished with it, or passed it over."""
    settled: bool = False
    """`result` is final."""
    abandoned: bool = False
    """The run stopped before its turn."""


@dataclass(eq=False)
class Client:
    thresholds: Thresholds
    give_back: Callable[[Ticket], None]


class Scheduler:
    def __init__(self, detector: Detector, control: Control) -> None:
        self.detector = detector
        self.pool: LanePool | None = None
        self.depth = 0
        """How many of a file's frames keep every lane busy."""
        self._control = control
        self._changed = threading.Condition()
        self._waiting: dict[Client, deque[Ticket]] = {}  # In order of turn.
        self._sample: Picture | None = None
        self._sampled, self._ready = threading.Event(), threading.Event()
        self._closed = False
        self.threads: list[threading.Thread] = []

    def start(self, name: str, cameras: int | None, fit: bool) -> None:
        """With `fit`, the engine is made for the shape of the first frame."""
        self.threads.append(self._control.spawn(f"{name} 1", partial(self._prepare, name, cameras, fit)))

    def ready_for(self, picture: Picture, patience: float) -> bool:
        if self._ready.is_set():
            return True
        self._sample = self._sample or picture
        self._sampled.set()
        return self._ready.wait(patience)

    def submit(self, client: Client, ticket: Ticket, newest_only: bool) -> Ticket | None:
        """Returns the ticket that this one displaced, which keeps the client's place in the line."""
        with self._changed:
            queue = self._waiting.setdefault(client, deque())
            displaced = queue.pop() if newest_only and queue else None
            queue.append(ticket)
            self._changed.notify()
        return displaced

    def withdraw(self, client: Client) -> list[Ticket]:
        with self._changed:
            return list(self._waiting.pop(client, ()))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._sampled.set()
            self._changed.notify_all()

    def _prepare(self, name: str, cameras: int | None, fit: bool, watch: Stopwatch) -> None:
        size = self.detector.size
        if fit and self.detector.can_fit:
            self._sampled.wait()
            watch.lap("waiting", 0)
            if self._sample is None:
                return
            size = self.detector.fitted_size(self._sample)
        self.pool = self.detector.prepare(size, cameras)
        lanes = len(self.pool.backend.lanes)
        self.depth = (lanes + 1) * self.pool.backend.max_batch + 1
        watch.lap("warm-up", 0)
        self.threads += [self._control.spawn(f"{name} {lane + 1}", self._detect) for lane in range(1, lanes)]
        self._ready.set()
        self._sample = None
        self._detect(watch)

    def _detect(self, watch: Stopwatch) -> None:
        assert self.pool
        pool, job = self.pool, self.detector.job
        while batch := self._take(pool.backend.max_batch):
            watch.lap("waiting", 0)
            try:
                jobs = [job(ticket.picture, pool.size, client.thresholds) for client, ticket in batch]
                for (_, ticket), detections in zip(batch, pool.detect(jobs, watch), strict=True):
                    ticket.detections = detections
            except BaseException as error:
                self._control.fail(error)
            for client, ticket in batch:
                ticket.abandoned = ticket.detections is None
                client.give_back(ticket)
            watch.lap("deliver", len(batch))

    def _take(self, most: int) -> list[tuple[Client, Ticket]]:
        batch: list[tuple[Client, Ticket]] = []
        with self._changed:
            while not self._waiting and not self._closed:
                self._changed.wait()
            while self._waiting and len(batch) < most and not self._closed:
                client = next(iter(self._waiting))
                queue = self._waiting.pop(client)
                batch.append((client, queue.popleft()))
                if queue:
                    self._waiting[client] = queue
        return batch
