"""A run whose pipelines are on Ray workers, and whose JSON Lines, MQTT, page and metrics are here."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

from rtyolo.cluster.feed import Feed
from rtyolo.cluster.remote import RemoteWorker, WorkerLost, disconnect
from rtyolo.cluster.worker import Recipe, Report, fingerprint
from rtyolo.detect.detector import Detector
from rtyolo.errors import SourceError, first_line
from rtyolo.outputs.targets import Targets
from rtyolo.picture import Picture
from rtyolo.pipeline.pipeline import Pipeline
from rtyolo.results import Event, Result, Sink
from rtyolo.sources.source import Input
from rtyolo.status import Preview, SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.queue import BoundedQueue

log = logging.getLogger("rtyolo")

_REPORT_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_UNPLACED_SECONDS = 20
_SILENT_SECONDS = (60, 10)
"""How long an answer is waited for, before and after the order to stop."""
_MOST_TRIES = 3
"""For a video, which may itself be what kills its workers."""
_CHUNK_BYTES = 4 << 20


class Cluster(Pipeline):
    """Cameras are dealt out to the workers in turn. A worker with no video takes the next."""

    def __init__(self, control: Control, recipe: Recipe, workers: int) -> None:
        super().__init__(control)
        self._recipe, self._count = recipe, workers
        self._feeds: dict[str, Feed] = {}
        self._places: dict[str, tuple[RemoteWorker, str]] = {}
        self._views: dict[str, _View] = {}
        self._stages: dict[str, tuple[float, int]] = {}
        self._lock = threading.Lock()

    def build(
        self,
        planned: Sequence[tuple[Input, Targets]],
        detectors: Sequence[Detector],
        takers: Sequence[Sink | Callable[[Event], object]],
        caller: BoundedQueue[Result] | None,
    ) -> None:
        """For the checks and the outlets. No channel or scheduler is started on this machine."""
        super().build(planned, detectors, takers, caller)
        self.schedulers = []
        for source, targets in planned:
            outlets = [one for one in self.outlets if one.sink in takers or one.sink is targets.jsonl]
            self._feeds[source.name] = Feed(source, targets, outlets, self.channels[source.name].status)

    def status(self) -> list[SourceStatus]:
        return [feed.status for feed in self._feeds.values()]

    def stage_totals(self) -> dict[str, tuple[float, int]]:
        with self._lock:
            return dict(self._stages)

    def preview(self, source: str) -> Preview | None:
        place, feed = self._places.get(source), self._feeds.get(source)
        if not place or not feed or not (status := feed.status).detected or status.state != "running":
            return None
        if not (view := self._views.get(source)) or view.frames != status.frames:
            self._views[source] = view = _View(*place, source, status.frames)
        return view

    def _run_channels(self) -> None:
        control, feeds = self.control, list(self._feeds.values())
        cameras = [feed for feed in feeds if feed.source.reader.live]
        videos = [feed for feed in feeds if not feed.source.reader.live]
        queue, threads = deque(videos), []
        try:
            for index in range(self._count):
                worker = RemoteWorker(index + 1, self._recipe)
                if group := cameras[index :: self._count]:
                    threads.append(control.spawn(f"{worker} cameras", partial(self._cameras, worker, group)))
                if videos:
                    threads.append(
                        control.spawn(f"{worker} videos", partial(self._videos, worker, videos, queue))
                    )
            for thread in threads:
                thread.join()
        finally:
            disconnect()
        for feed in cameras:
            if not (feed.over or feed.status.frames or control.error):
                control.lose(f"{feed.source.name} never gave a frame.")
        if control.stopping.is_set():
            control.stopped_at = perf_counter()  # The outlets' time to finish starts only now.

    def _cameras(self, worker: RemoteWorker, group: list[Feed], _: object) -> None:
        while self._reach(worker, "cameras", group):
            self._shift(worker, "cameras", [feed for feed in group if not feed.over])

    def _videos(self, worker: RemoteWorker, videos: list[Feed], queue: deque[Feed], _: object) -> None:
        while self._reach(worker, "video", videos):
            try:
                feed = queue.popleft()
            except IndexError:  # A video that another worker has may yet come back.
                sleep(2 * _REPORT_SECONDS)
                continue
            try:
                self._shift(worker, "video", [feed])
            except _Unreadable as error:
                self._fail(feed, str(error))
            if not feed.over and feed.interruptions >= _MOST_TRIES:
                self._fail(feed, f"{feed.source.name} lost its worker {_MOST_TRIES} times.")
            if not feed.over:
                queue.appendleft(feed)

    def _reach(self, worker: RemoteWorker, kind: str, feeds: list[Feed]) -> bool:
        """Wait for Ray to place the worker, or to restart it. False once there is nothing to wait for."""
        warn_at = perf_counter() + _UNPLACED_SECONDS

        def unwanted(_: float = 0) -> bool:
            nonlocal warn_at
            if perf_counter() > warn_at:
                warn_at = float("inf")
                needs = "GPU" if self._recipe.gpu else "CPU"
                log.warning(
                    "%s is still waiting to start. It needs a free %s: see `ray status`.", worker, needs
                )
            return self.control.stopping.is_set() or all(feed.over for feed in feeds)

        while not unwanted():
            with suppress(WorkerLost):
                worker.host, worker.process = worker.ask("open", kind, give_up=unwanted)
                return True
            self.control.stopping.wait(_RETRY_SECONDS)
        return False

    def _shift(self, worker: RemoteWorker, kind: str, feeds: list[Feed]) -> None:
        """See these sources through on one worker, to their end or its."""
        control, names = self.control, ", ".join(feed.source.name for feed in feeds)
        ask = partial(worker.ask, give_up=lambda waited: waited > _SILENT_SECONDS[control.stopping.is_set()])
        try:
            videos = {path: fingerprint(path) for feed in feeds for path in feed.source.paths}
            for path in ask("lacks", videos):
                self._send(path, partial(ask, "receive", kind, path), path in videos)
            if control.stopping.is_set():
                return
            ask("start", kind, [feed.plan() for feed in feeds])
            if kind == "cameras":
                log.info("%s, process %d, has %s.", worker, worker.process, names)
            self._places |= {feed.source.name: (worker, kind) for feed in feeds}
            before: dict[str, tuple[float, int]] = {}
            while True:
                report: Report = ask("report", kind, control.stopping.is_set())
                self._take(report, worker, feeds, before)
                if report.done:
                    return
                before = report.stages
                sleep(_REPORT_SECONDS)
        except WorkerLost:
            log.warning("%s was lost, with %s.", worker, names)
            for feed in feeds:
                feed.interrupt()
            control.stopping.wait(_RETRY_SECONDS)
        finally:
            for feed in feeds:
                self._places.pop(feed.source.name, None)
                self._views.pop(feed.source.name, None)

    def _send(self, path: Path, receive: Callable[[bytes], object], is_video: bool) -> None:
        try:
            with path.open("rb") as file:
                receive(b"")  # An empty file has a copy too.
                while (chunk := file.read(_CHUNK_BYTES)) and not self.control.stopping.is_set():
                    receive(chunk)
        except OSError as error:
            raise (_Unreadable if is_video else SourceError)(
                f"can't read {path}: {first_line(error)}."
            ) from None

    def _take(
        self, report: Report, worker: RemoteWorker, feeds: list[Feed], before: dict[str, tuple[float, int]]
    ) -> None:
        for level, line in report.messages:
            # A pipeline logs an error for each loss, and for nothing else.
            self.control.lose(line) if level >= logging.ERROR else log.log(level, "%s", line)
        for feed, status in zip(feeds, report.sources, strict=True):
            feed.update(status, worker.host, report.done)
        for record in report.records:
            self._feeds[record["source"]].take(record)
        with self._lock:
            for stage, (seconds, frames) in report.stages.items():
                total, last = self._stages.get(stage, (0.0, 0)), before.get(stage, (0.0, 0))
                self._stages[stage] = total[0] + seconds - last[0], total[1] + frames - last[1]
        if report.error:
            self.control.fail(worker.blamed(report.error))

    def _fail(self, feed: Feed, message: str) -> None:
        feed.fail()
        self.control.lose(message)


class _Unreadable(SourceError):
    """One video is lost, and the others go on."""


@dataclass(eq=False)
class _View:
    """A picture crosses the network only when it is looked at. It is black if its worker has just gone."""

    worker: RemoteWorker
    kind: str
    source: str
    frames: int

    @cached_property
    def picture(self) -> Picture:
        found = None
        with suppress(WorkerLost):
            found = self.worker.ask("picture", self.kind, self.source, give_up=lambda waited: waited > 5)
        return found or Picture((np.zeros((9, 16, 3), np.uint8),))
