"""Hands one source's results and events, in order, to everything that takes them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from rtyolo.pipeline.follow import Follower
from rtyolo.pipeline.outlet import Outlet
from rtyolo.pipeline.scheduler import Ticket
from rtyolo.results import Event, Result
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.queue import BoundedQueue

_NEWEST_RESULTS = 2
"""How many of a camera's results wait for a slow caller."""
_FPS_SECONDS = 3.0


class Delivery:
    """Lanes finish in any order. Whichever thread completes the oldest frame delivers all that are ready."""

    def __init__(
        self,
        status: SourceStatus,
        follower: Follower,
        outlets: Sequence[Outlet],
        caller: BoundedQueue[Result] | None,
        control: Control,
    ) -> None:
        self._status, self._follower, self._outlets = status, follower, outlets
        self._caller, self._control = caller, control
        self._line: deque[Ticket | Event] = deque()
        self._changed = threading.Condition()
        self._recent: deque[float] = deque(maxlen=256)
        self.latest: Ticket | None = None

    @property
    def idle(self) -> bool:
        with self._changed:
            return not self._line

    def snapshot(self) -> SourceStatus:
        now = perf_counter()
        recent = [when for when in tuple(self._recent) if when > now - _FPS_SECONDS]
        fps = (len(recent) - 1) / (recent[-1] - recent[0]) if len(recent) > 1 else len(recent) / _FPS_SECONDS
        return replace(self._status, dropped=dict(self._status.dropped), fps=fps)

    def wait_for_room(self, depth: int) -> None:
        """A file's reader calls this, so that nothing of it is ever dropped."""
        stopping = self._control.stopping
        with self._changed:
            while len(self._line) >= depth and not stopping.is_set():
                self._changed.wait(0.1)
        for outlet in self._outlets:
            outlet.wait_for_room(self._status)
        if self._caller:
            self._caller.wait_for_room(self, depth, stopping)

    def wait_until_settled(self, ticket: Ticket, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: ticket.settled, seconds)

    def expect(self, item: Ticket | Event) -> None:
        with self._changed:
            self._line.append(item)
            if isinstance(item, Event):
                self._drain()

    def give_back(self, ticket: Ticket) -> None:
        with self._changed:
            ticket.returned = True
            if ticket.detections is None:
                self._line.remove(ticket)
                ticket.settled = True
            self._drain()
            self._changed.notify_all()

    def announce(self, event: Event) -> None:
        for outlet in self._outlets:
            outlet.put(event, self._status)

    def _drain(self) -> None:
        while self._line:
            item = self._line[0]
            if isinstance(item, Event):
                self.announce(item)
            elif item.returned:
                self._deliver(item)
            else:
                return
            self._line.popleft()

    def _deliver(self, ticket: Ticket) -> None:
        assert ticket.detections is not None
        at, status, control = ticket.moment, self._status, self._control
        result = Result(at.source, at.frame, at.time, at.utc, ticket.detections, ticket.picture)
        ticket.result = result = self._follower.follow(result)
        ticket.settled, self.latest = True, ticket
        for outlet in self._outlets:
            outlet.put(result, status)
        for event in result.events:
            self.announce(event)
        if self._caller and self._caller.put(result, self, _NEWEST_RESULTS if status.live else None):
            status.drop("caller")

        control.last_result = now = perf_counter()
        control.first_result = control.first_result or now
        delay = now - ticket.arrived
        if control.delays is not None:
            control.delays.append(delay)
        self._recent.append(now)
        status.detected += 1
        status.boxes += len(result.detections)
        status.delay_seconds += (delay - status.delay_seconds) / min(status.detected, 8)
        status.tally = result.tally
