"""One source's reader thread: gives each frame its number and time, and sends it on its route."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from contextlib import closing
from time import perf_counter

from rtyolo.errors import SourceError
from rtyolo.pipeline.route import Route
from rtyolo.pipeline.ticket import State, Ticket
from rtyolo.results import Event, Moment
from rtyolo.sources.camera import Camera
from rtyolo.sources.reader import Decoded, Link, Reading, Shed, Sound
from rtyolo.sources.timeline import Pacer, Timeline
from rtyolo.system.cores import cores
from rtyolo.system.stopwatch import Stopwatch

log = logging.getLogger("rtyolo")

_BURST_SPEED = 1.03
"""Frames that come in bursts are let through a little fast, so that a backlog drains."""
_STRAY_AUDIO_SECONDS = 5.0


class Capture:
    def __init__(self, route: Route) -> None:
        self.route, self.source, self.status = route, route.task.source, route.status
        self._reader, self._options, self._control = self.source.reader, self.source.options, route.control
        self.deadline = float("inf")
        """When a camera's `duration` is up, should its frames stop coming."""
        self.ended = threading.Event()
        self._lock = threading.RLock()
        self._timeline = Timeline(self._reader)
        self._pacer: Pacer | None = None
        self._early_sounds: deque[Sound] = deque(maxlen=256)
        self._connected: Link | None = None
        self._connections = int(self.status.frames > 0)
        self._next_detection = 0.0
        self._waited_for_engine = self._begun = False
        self.removed = False
        self._zero, self._latest_at = self.status.time, perf_counter()
        """A camera that another worker had goes on from that one's time."""
        if self._reader.live and self._options.duration:
            self.deadline = perf_counter() + self._time_left() + self._options.timeout
        self._control.spawn(f"read {self.source.name}", self._read, may_hang=True)

    def stop(self) -> None:
        """End early, because the run is stopping or the source was removed."""
        with self._lock:
            self.status.stopped |= not self.ended.is_set()
            self.end()
            self.route.stop()

    def end(self, cut_short: bool = True) -> None:
        """Take no more from the reader. Any thread may call this, since the reader's may be hung."""
        with self._lock:
            if self.ended.is_set():
                return
            reader, status = self._reader, self.status
            unseen = (
                isinstance(reader, Camera) and reader.live and not (reader.ever_connected or status.frames)
            )
            if unseen and status.state != "failed" and not self._control.error and not self.removed:
                self._fail(f"{self.source.name} never gave a frame.")
            silence = perf_counter() - self._latest_at if status.live and status.frames else 0
            self.route.close(cut_short, min(status.time + silence, self._options.duration or float("inf")))
            self.ended.set()

    def _time_left(self) -> float:
        return (self._options.duration or float("inf")) - self._zero

    def _read(self, watch: Stopwatch) -> None:
        route, threads = self.route, min(cores(), 8)
        cut_short = True
        try:
            reading = Reading(
                self.ended, watch, route.scheduler.detector.gpu, route.task.targets.video, threads
            )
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
                        route.lose(item.message)
                    if self.ended.is_set():
                        return
            cut_short = False
        except SourceError as error:
            if not self.ended.is_set():
                self._fail(str(error))
        finally:
            self.end(cut_short)

    def _frame(self, frame: Decoded) -> None:
        status, options, live = self.status, self._options, self._reader.live
        if not self._begun and not self._begin(frame):
            return
        utc = time.time() - (perf_counter() - frame.arrived) if live else None
        at, arrived = self._zero + self._timeline.place(frame.stamp, frame.arrived), frame.arrived
        if options.duration and not frame.path and at >= options.duration - 1e-6:
            self.end()
            return
        if self._pacer:
            self._pacer.wait(at)
            arrived = perf_counter()
        if not live:
            self.route.wait_for_room()
        moment = Moment(frame.path or self.source.name, status.frames, 0 if frame.path else at, utc)
        ticket = Ticket(moment, frame.picture, arrived, self._timeline.step, self._connections)
        if options.detect_fps and not frame.path and not self._is_due(at, 1 / options.detect_fps):
            ticket.state = State.SKIPPED
        with self._lock:
            if self.ended.is_set() or self._control.stopping.is_set():
                self.stop()
                return
            if self._connected:
                self.route.announce_in_turn(Event.at(moment, "connected", reason=self._connected.reason))
                self._connected = status.problem = None
            status.frames, status.size, status.state = status.frames + 1, frame.picture.size, "running"
            status.time, self._latest_at = at, arrived
            self.route.meter.frame(arrived)
            self.route.send(ticket)
            while self._early_sounds and self._timeline.offset is not None:
                self._sound(self._early_sounds.popleft())
        if options.max_frames and status.frames >= options.max_frames:
            self.end()

    def _begin(self, frame: Decoded) -> bool:
        """Wait for the engine. A camera's frames are let go meanwhile, so that none goes stale."""
        reader = self._reader
        self.status.live, self.status.total, self.deadline = reader.live, self._expected(), float("inf")
        if reader.live:
            patience, self._waited_for_engine = 0 if self._waited_for_engine else 0.5, True
            if not self.route.ready_for(frame.picture, patience):
                self._early_sounds.clear()
                return False
            self.deadline = perf_counter() + self._time_left() + 0.5
        while not self.route.ready_for(frame.picture, 0.1):
            if self.ended.is_set():
                return False
        if reader.bursts or (self.route.task.targets.paced and not reader.live):
            self._pacer = Pacer(self.ended, _BURST_SPEED if reader.bursts else 1)
        self._begun = True
        return True

    def _expected(self) -> int | None:
        reader, options = self._reader, self._options
        by_time = round((options.duration or 0) * (reader.rate or 0))
        return (
            None
            if reader.live
            else min(filter(None, (reader.total, options.max_frames, by_time)), default=None)
        )

    def _is_due(self, at: float, period: float) -> bool:
        if due := at >= self._next_detection - 1e-6:
            self._next_detection = max(self._next_detection + period, at + period / 2)
        return due

    def _sound(self, sound: Sound) -> None:
        offset = self._timeline.offset
        if offset is None:  # Audio often comes before the first frame is out of the decoder.
            self._early_sounds.append(sound)
        else:
            renderer = self.route.renderer
            at = None if sound.stamp is None else sound.stamp + offset
            stray = at is None or abs(at - self._timeline.time) > _STRAY_AUDIO_SECONDS + self._timeline.step
            if not self.status.live:
                renderer.wait_for_room(self.route.scheduler.depth + 3)
            renderer.put(Sound(sound.samples, None if stray or at is None else self._zero + at))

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
            moment = Moment(name, max(status.frames - 1, 0), status.time, time.time())
            self.route.announce_in_turn(Event.at(moment, "disconnected", reason=link.reason))
            status.state = "reconnecting" if self._connections else "connecting"
            status.problem = link.reason
            self._timeline.reconnect()
            self._early_sounds.clear()
            if not self._begun:
                self.deadline = min(self.deadline, perf_counter() + self._time_left())

    def _fail(self, message: str) -> None:
        self.status.state, self.status.problem = "failed", message
        self.route.lose(message)
