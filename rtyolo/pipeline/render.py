"""Joins each of a source's frames with its boxes, draws once, and feeds the picture outputs."""

from __future__ import annotations

import threading
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from rtyolo.outputs.draw.annotate import Scene
from rtyolo.outputs.rtsp.publish import Publisher
from rtyolo.outputs.targets import Targets
from rtyolo.outputs.video.encoder import Settings
from rtyolo.outputs.video.output import VideoOutput
from rtyolo.outputs.video.recorder import Recorder
from rtyolo.pipeline.delivery import Delivery
from rtyolo.pipeline.scheduler import Ticket
from rtyolo.results import Event, Moment
from rtyolo.sources.reader import Sound
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.cores import cores
from rtyolo.system.queue import BoundedQueue
from rtyolo.system.stopwatch import Stopwatch

if TYPE_CHECKING:
    from rtyolo.sources.source import Input

_WAIT_FOR_BOXES_SECONDS = 0.4
"""A camera's frame then goes on with the latest boxes, so that a slow detector costs no frames."""
_QUEUE_PIXELS = 64 * 1920 * 1080
_MOST_FRAMES = 64
_MOST_SOUNDS = 512
_DRAIN_SECONDS = 0.8
"""After the order to stop."""
_WATCHED_SECONDS = 3
_LONGEST_INDEXED_SECONDS = 6 * 3600


class Renderer:
    def __init__(
        self,
        source: Input,
        targets: Targets,
        status: SourceStatus,
        delivery: Delivery,
        control: Control,
        gpu: int | None,
    ) -> None:
        self._source, self._targets, self._status = source, targets, status
        self._delivery, self._control, self._gpu = delivery, control, gpu
        self._queue: BoundedQueue[Ticket | Sound] = BoundedQueue()
        self._carried: Ticket | None = None
        self._video: VideoOutput | None = None
        self._cut_short = True
        self._thread: threading.Thread | None = None
        self._finished = False
        self._preview: Scene | None = None
        self._watched_until = 0.0

    @property
    def idle(self) -> bool:
        return self._thread is None or self._finished

    @property
    def wanted(self) -> bool:
        """A source that is only there to be watched costs nothing while no one looks."""
        return bool(self._targets.video or self._targets.stills) or perf_counter() < self._watched_until

    def preview(self) -> Scene | None:
        if not self.wanted and (latest := self._delivery.latest):
            self._preview = Scene(latest.picture, latest.result, 0)
        self._watched_until = perf_counter() + _WATCHED_SECONDS
        return self._preview

    def settle(self, keep_preview: bool) -> None:
        """The source is over."""
        self._watched_until = 0
        self._preview = self.preview() if keep_preview else None

    def wait_for_room(self, depth: int) -> None:
        self._queue.wait_for_room(Ticket, depth, self._control.stopping)
        self._queue.wait_for_room(Sound, _MOST_SOUNDS, self._control.stopping)

    def put(self, item: Ticket | Sound) -> None:
        self._thread = self._thread or self._control.spawn(f"render {self._source.name}", self._work)
        live = self._status.live
        if isinstance(item, Sound):
            self._queue.put(item, Sound, _MOST_SOUNDS if live else None)
            return
        width, height = item.picture.size
        limit = min(max(_QUEUE_PIXELS // (width * height), 4), _MOST_FRAMES)
        if self._queue.put(item, Ticket, limit if live else None):
            self._count_dropped(1)

    def close(self, cut_short: bool) -> None:
        self._cut_short = cut_short
        self._queue.close()

    def _work(self, watch: Stopwatch) -> None:
        try:
            for item in self._queue:
                if isinstance(item, Ticket):
                    self._render(item, watch)
                elif self._video:
                    watch.lap("waiting", 0)
                    self._video.write_sound(*item)
                    watch.lap("audio", 0)
                if self._control.overdue(_DRAIN_SECONDS):
                    self._count_dropped(self._queue.abandon()[Ticket])
        except BaseException as error:
            self._control.fail(error)
        try:
            watch.lap("waiting", 0)
            if self._video:
                self._video.close(trim=self._cut_short)
                watch.lap("closing", 0)
        except BaseException as error:
            self._control.fail(error)
        self._video = self._carried = None
        self._finished = True

    def _render(self, ticket: Ticket, watch: Stopwatch) -> None:
        if self._status.live:
            self._delivery.wait_until_settled(
                ticket, ticket.arrived + _WAIT_FOR_BOXES_SECONDS - perf_counter()
            )
        else:
            while not ticket.settled and not self._control.overdue(_DRAIN_SECONDS):
                self._delivery.wait_until_settled(ticket, 0.1)
            if ticket.abandoned or not ticket.settled:
                self._cut_short = True
                return
        watch.lap("waiting", 0)
        self._preview = scene = self._scene(ticket)
        targets = self._targets
        if targets.stills or targets.video:
            picture = scene.picture
            watch.lap("draw")
            if targets.stills:
                self._status.recording = str(targets.stills.write(ticket.moment.source, picture))
            else:
                self._video = self._video or self._open_video(ticket)
                self._video.write(ticket.moment, picture, ticket.lasts)
            watch.lap("encode")

    def _scene(self, ticket: Ticket) -> Scene:
        moment, latest = ticket.moment, self._delivery.latest
        if ticket.result:
            self._carried = ticket
        elif latest and latest.moment.frame <= moment.frame:
            self._carried = latest
        carried = self._carried
        if carried and (carried.connection, carried.picture.size) == (ticket.connection, ticket.picture.size):
            return Scene(ticket.picture, carried.result, moment.time - carried.moment.time)
        return Scene(ticket.picture, None, 0)

    def _open_video(self, first: Ticket) -> VideoOutput:
        name, options, live = self._source.name, self._source.options, self._status.live
        recorder = publisher = None
        if self._targets.recording:
            frames = options.max_frames and options.max_frames * first.lasts
            longest = min(filter(None, (options.duration, options.segment, frames, float("inf"))))
            endless = live and longest > _LONGEST_INDEXED_SECONDS
            recorder = Recorder(self._targets.recording, options.overwrite, endless, self._opened)
        if self._targets.publish:
            publisher = Publisher(
                name, self._targets.publish, lambda count: self._status.drop("publish", count)
            )
        # With one thread, a file's encoder would leave the other stages waiting and a core idle.
        threads = min(max(cores() // 2, 1) if live else cores(), 4)
        settings = Settings(1 / first.lasts, live or bool(publisher), self._gpu, threads)
        return VideoOutput(name, recorder, publisher, settings, self._source.reader.sound)

    def _opened(self, start: Moment, path: Path) -> None:
        self._status.recording = str(path)
        if self._source.options.segment:
            self._delivery.announce(Event.at(start, "segment", path=str(path)))

    def _count_dropped(self, frames: int) -> None:
        if self._targets.video:
            self._status.drop("record" if self._targets.recording else "publish", frames)
