"""One source's reader thread: numbers its frames and sends each on its way."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from time import perf_counter

from rtyolo.errors import SourceError
from rtyolo.outputs.targets import Targets
from rtyolo.pipeline.delivery import Delivery
from rtyolo.pipeline.follow import Follower
from rtyolo.pipeline.outlet import Outlet
from rtyolo.pipeline.render import Renderer
from rtyolo.pipeline.scheduler import Client, Scheduler, Ticket
from rtyolo.results import Event, Moment, Result
from rtyolo.sources.camera import Camera
from rtyolo.sources.reader import Decoded, Link, Reading, Shed, Sound
from rtyolo.sources.source import Input
from rtyolo.sources.timeline import Pacer, Timeline
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.cores import cores
from rtyolo.system.queue import BoundedQueue
from rtyolo.system.stopwatch import Stopwatch

log = logging.getLogger("rtyolo")

_BURST_SPEED = 1.03
"""Frames that come in bursts are let through a little fast, so that a backlog drains."""
_STRAY_AUDIO_SECONDS = 5.0


class Channel:
    def __init__(
        self,
        source: Input,
        targets: Targets,
        scheduler: Scheduler,
        outlets: Sequence[Outlet],
        caller: BoundedQueue[Result] | None,
        control: Control,
    ) -> None:
        self.source, self.targets, self.scheduler, self._control = source, targets, scheduler, control
        self._reader, self._options, self._gpu = source.reader, source.options, scheduler.detector.gpu
        self.status = SourceStatus(source.name, source.reader.live)
        follower = Follower(source.options, scheduler.detector.thresholds(source.options))
        self.delivery = Delivery(self.status, follower, outlets, caller, control)
        self._client = Client(follower.thresholds, self.delivery.give_back)
        drawn = targets.video or targets.stills or targets.watched
        self.renderer = (
            Renderer(source, targets, self.status, self.delivery, control, self._gpu) if drawn else None
        )
        self.thread: threading.Thread | None = None
        self.deadline = float("inf")
        """When a camera's `duration` is up, should its frames stop coming."""
        self.ended = threading.Event()
        self._lock = threading.RLock()
        self._timeline = Timeline(source.reader)
        self._pacer: Pacer | None = None
        self._early_sounds: deque[Sound] = deque(maxlen=256)
        self._connected: Link | None = None
        self._connections = 0
        self._next_detection = 0.0
        self._waited_for_engine = False

    @property
    def finished(self) -> bool:
        return self.ended.is_set() and self.delivery.idle and (not self.renderer or self.renderer.idle)

    def start(self) -> None:
        if self._reader.live and self._options.duration:
            self.deadline = perf_counter() + self._options.duration + self._options.timeout
        self.thread = self._control.spawn(f"read {self.source.name}", self._read)

    def end(self, cut_short: bool = True) -> None:
        """Take no more from the reader. Any thread may call this, since the reader's may be hung."""
        with self._lock:
            if self._control.stopping.is_set():
                for ticket in self.scheduler.withdraw(self._client):
                    ticket.abandoned = True
                    self.delivery.give_back(ticket)
            if self.ended.is_set():
                return
            reader = self._reader
            unseen = isinstance(reader, Camera) and reader.live and not reader.ever_connected
            if unseen and self.status.state != "failed" and not self._control.error:
                self._fail(f"{self.source.name} never gave a frame.")
            if self.renderer:
                self.renderer.close(cut_short)
            self.ended.set()

    def _read(self, watch: Stopwatch) -> None:
        threads = min(cores(), 8)
        cut_short = True
        try:
            reading = Reading(self.ended, watch, self._gpu, self.targets.video, threads)
            with closing(self._reader.items(reading)) as items:
                for item in items:
                    if isinstance(item, Decoded):
                        self._frame(item)
                        watch.lap("waiting", 0)
                    elif isinstance(item, Sound):
                        self._sound(item)
                    elif isinstance(item, Link):
                        self._link(item)
                    elif isinstance(item, Shed):
                        self._timeline.shed += item.seconds
                        self.status.drop("decoder")
                    else:
                        self._control.lose(item.message)
                    if self.ended.is_set():
                        return
            cut_short = False
        except SourceError as error:
            if not self.ended.is_set():
                self._fail(str(error))
        finally:
            self.end(cut_short)

    def _frame(self, frame: Decoded) -> None:
        """The way of a frame: wait for room, then join the detector's line and the renderer's."""
        status, options, live = self.status, self._options, self._reader.live
        if not status.frames and not self._begin(frame):
            return
        utc = time.time() - (perf_counter() - frame.arrived) if live else None
        at, arrived = self._timeline.place(frame.stamp, frame.arrived), frame.arrived
        if options.duration and not frame.path and at >= options.duration - 1e-6:
            self.end()
            return
        if self._pacer:
            self._pacer.wait(at)
            arrived = perf_counter()
        if not live:
            self.delivery.wait_for_room(self.scheduler.depth)
            if self.renderer:
                self.renderer.wait_for_room(self.scheduler.depth + 1)
        moment = Moment(frame.path or self.source.name, status.frames, 0 if frame.path else at, utc)
        ticket = Ticket(moment, frame.picture, arrived, self._timeline.step, self._connections)
        with self._lock:
            if self.ended.is_set() or self._control.stopping.is_set():
                self.end()
                return
            if self._connected:
                self.delivery.expect(Event.at(moment, "connected", reason=self._connected.reason))
                self._connected = None
            status.frames, status.size, status.state = status.frames + 1, frame.picture.size, "running"
            self._offer(ticket, always=bool(frame.path))
            if self.renderer and self.renderer.wanted:
                self.renderer.put(ticket)
            while self._early_sounds and self._timeline.offset is not None:
                self._sound(self._early_sounds.popleft())
        if status.frames == options.max_frames:
            self.end()

    def _begin(self, frame: Decoded) -> bool:
        """Wait for the engine. A camera's frames are let go meanwhile, so that none goes stale."""
        reader = self._reader
        self.status.live, self.status.total, self.deadline = reader.live, self._expected(), float("inf")
        if reader.live:
            patience, self._waited_for_engine = 0 if self._waited_for_engine else 0.5, True
            if not self.scheduler.ready_for(frame.picture, patience):
                self._early_sounds.clear()
                return False
            self.deadline = perf_counter() + (self._options.duration or float("inf")) + 0.5
        while not self.scheduler.ready_for(frame.picture, 0.1):
            if self.ended.is_set():
                return False
        if reader.bursts or (self.targets.paced and not reader.live):
            self._pacer = Pacer(self.ended, _BURST_SPEED if reader.bursts else 1)
        return True

    def _expected(self) -> int | None:
        reader, options = self._reader, self._options
        by_time = round((options.duration or 0) * (reader.rate or 0))
        return (
            None
            if reader.live
            else min(filter(None, (reader.total, options.max_frames, by_time)), default=None)
        )

    def _offer(self, ticket: Ticket, always: bool) -> None:
        if self._options.detect_fps and not always:
            period, at = 1 / self._options.detect_fps, ticket.moment.time
            if at < self._next_detection - 1e-6:
                ticket.settled = True
                self.status.skipped += 1
                return
            self._next_detection = max(self._next_detection + period, at + period / 2)
        self.delivery.expect(ticket)
        if displaced := self.scheduler.submit(self._client, ticket, newest_only=self.status.live):
            self.status.skipped += 1
            self.delivery.give_back(displaced)

    def _sound(self, sound: Sound) -> None:
        offset = self._timeline.offset
        if offset is None:  # Audio often comes before the first frame is out of the decoder.
            self._early_sounds.append(sound)
        elif self.renderer:
            at = None if sound.stamp is None else sound.stamp + offset
            stray = at is None or abs(at - self._timeline.time) > _STRAY_AUDIO_SECONDS + self._timeline.step
            if not self.status.live:
                self.renderer.wait_for_room(self.scheduler.depth + 2)
            self.renderer.put(Sound(sound.samples, None if stray else at))

    def _link(self, link: Link) -> None:
        name, status = self.source.name, self.status
        with self._lock:
            if self.ended.is_set():
                return
            if link.up:
                log.info("%s: connected, %s.", name, link.reason)
                status.reconnects += self._connections > 0
                self._connected, self._connections = link, self._connections + 1
                return
            log.warning(
                "%s: %s: %s. Retrying.", name, "lost" if self._connections else "can't connect", link.reason
            )
            moment = Moment(name, max(status.frames - 1, 0), self._timeline.time, time.time())
            self.delivery.expect(Event.at(moment, "disconnected", reason=link.reason))
            status.state = "reconnecting" if self._connections else "connecting"
            self._timeline.reconnect()
            self._early_sounds.clear()
            if not status.frames and self._options.duration:
                self.deadline = min(self.deadline, perf_counter() + self._options.duration)

    def _fail(self, message: str) -> None:
        self.status.state = "failed"
        self._control.lose(message)
