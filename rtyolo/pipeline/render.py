"""A source's picture outputs: its previews, and the thread that feeds its stills or its video."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

from rtyolo.outputs.draw.annotate import Scene
from rtyolo.outputs.targets import Targets
from rtyolo.outputs.video.output import VideoOutput
from rtyolo.outputs.video.start import open_video
from rtyolo.pipeline.join import Join
from rtyolo.pipeline.ticket import Ticket
from rtyolo.results import Event, Result
from rtyolo.sources.reader import Sound
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.queue import BoundedQueue
from rtyolo.system.stopwatch import Stopwatch

if TYPE_CHECKING:
    from rtyolo.sources.source import Input

_QUEUE_PIXELS = 64 * 1920 * 1080
_MOST_FRAMES = 64
_MOST_SOUNDS = 512
_WATCHED_SECONDS = 3


class Renderer:
    def __init__(
        self,
        source: Input,
        targets: Targets,
        status: SourceStatus,
        join: Join,
        announce: Callable[[Event], None],
        control: Control,
        gpu: int | None,
    ) -> None:
        self._source, self._targets, self._status = source, targets, status
        self._join, self._announce, self._control, self._gpu = join, announce, control, gpu
        self._queue: BoundedQueue[Ticket | Sound] = BoundedQueue()
        self._video: VideoOutput | None = None
        self._cut_short, self._until = True, 0.0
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
        if not (self.wanted and self._preview):
            self._preview = self._join.latest()
        self._watched_until = perf_counter() + _WATCHED_SECONDS
        return self._preview

    def last_preview(self) -> Scene | None:
        """Once the source is over."""
        self._watched_until = 0
        return self.preview()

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

    def see(self, result: Result) -> None:
        """Each result, in order, on the steps' thread."""

    def hear(self, event: Event) -> None:
        """Each event, from any thread."""

    def close(self, cut_short: bool, until: float) -> None:
        self._cut_short, self._until = cut_short, until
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
        except BaseException as error:
            self._control.fail(error)
        try:
            watch.lap("waiting", 0)
            if self._video:
                self._video.close(self._cut_short, self._until)
                watch.lap("closing", 0)
        except BaseException as error:
            self._control.fail(error)
        self._video = None
        self._finished = True

    def _render(self, ticket: Ticket, watch: Stopwatch) -> None:
        if not (scene := self._join.scene(ticket, self._status.live)):
            self._cut_short = True
            return
        watch.lap("waiting", 0)
        self._preview = scene
        targets = self._targets
        if targets.stills or targets.video:
            picture = scene.picture
            watch.lap("draw")
            if targets.stills:
                self._status.recording = str(targets.stills.write(ticket.moment.source, picture))
            else:
                self._video = self._video or open_video(
                    self._source,
                    targets,
                    self._status,
                    self._control,
                    self._gpu,
                    self._announce,
                    ticket.lasts,
                )
                self._video.write(ticket.moment, picture, ticket.lasts)
            watch.lap("encode")

    def _count_dropped(self, frames: int) -> None:
        if self._targets.video:
            self._status.drop("record" if self._targets.recording else "publish", frames)
