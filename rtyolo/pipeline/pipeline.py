"""Builds a run's threads and sees them to their end."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import TYPE_CHECKING

from rtyolo.detect.detector import Detector
from rtyolo.outputs.targets import Targets
from rtyolo.pipeline.channel import Channel
from rtyolo.pipeline.outlet import Outlet
from rtyolo.pipeline.scheduler import Scheduler
from rtyolo.results import Event, Result, Sink
from rtyolo.status import Preview, SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.queue import BoundedQueue

if TYPE_CHECKING:
    from rtyolo.sources.source import Input

_FILES_AT_ONCE = 4
"""For each detector. More would take memory and gain nothing."""
_RESULTS_SECONDS = 0.8
_OUTLETS_SECONDS = 1.2
_RECORDINGS_SECONDS = 30
"""How long after the order to stop each of these is waited for."""


class Pipeline:
    """It is also the run's `Monitor`."""

    def __init__(self, control: Control) -> None:
        self.control = control
        self.channels: dict[str, Channel] = {}
        self.schedulers: list[Scheduler] = []
        self.outlets: list[Outlet] = []
        self.done = threading.Event()
        self.ended_at = 0.0

    def build(
        self,
        planned: Sequence[tuple[Input, Targets]],
        detectors: Sequence[Detector],
        takers: Sequence[Sink | Callable[[Event], object]],
        caller: BoundedQueue[Result] | None,
    ) -> None:
        """Sources are dealt out to the detectors in turn. `takers` get every source's output."""
        for detector in detectors:  # A wrong class is refused before any thread starts.
            for source, _ in planned:
                detector.thresholds(source.options)
        self.schedulers = [Scheduler(detector, self.control) for detector in detectors]
        shared = [Outlet(taker, self.control) for taker in takers]
        files = {
            file: Outlet(file, self.control) for file in {targets.jsonl for _, targets in planned} if file
        }
        self.outlets = [*shared, *files.values()]
        channels = {}
        for index, (source, targets) in enumerate(planned):
            outlets = [*shared, files[targets.jsonl]] if targets.jsonl else shared
            scheduler = self.schedulers[index % len(self.schedulers)]
            channels[source.name] = Channel(source, targets, scheduler, outlets, caller, self.control)
        self.channels = channels

    def start(self, afterwards: ExitStack) -> None:
        for number, scheduler in enumerate(self.schedulers):
            sources = [c.source for c in self.channels.values() if c.scheduler is scheduler]
            cameras = len(sources) if all(source.reader.live for source in sources) else None
            fit = len(self.channels) == 1 and not sources[0].is_still
            scheduler.start("detect" if len(self.schedulers) == 1 else f"detect{number}", cameras, fit)
        threading.Thread(target=self._supervise, args=(afterwards,), name="supervise", daemon=True).start()

    def status(self) -> list[SourceStatus]:
        return [channel.delivery.snapshot() for channel in self.channels.values()]

    def stage_totals(self) -> dict[str, tuple[float, int]]:
        totals: dict[str, tuple[float, int]] = {}
        for watch in tuple(self.control.watches):
            for timed in filter(None, (watch, watch.device)):
                for stage, seconds in dict(timed.seconds).items():
                    before = totals.get(stage, (0.0, 0))
                    totals[stage] = before[0] + seconds, before[1] + timed.frames.get(stage, 0)
        return {
            stage: total for stage, total in totals.items() if stage not in ("waiting", "warm-up", "closing")
        }

    def preview(self, source: str) -> Preview | None:
        channel = self.channels.get(source)
        return channel.renderer.preview() if channel and channel.renderer else None

    def _supervise(self, afterwards: ExitStack) -> None:
        try:
            with afterwards:
                self._run_channels()
                self._close_outlets()
        except BaseException as error:
            self.control.fail(error)
        finally:
            self.ended_at = perf_counter()
            self.done.set()

    def _run_channels(self) -> None:
        control = self.control
        running = [c for c in self.channels.values() if c.source.reader.live or c.targets.paced]
        queued = deque(c for c in self.channels.values() if not (c.source.reader.live or c.targets.paced))
        most = len(running) + _FILES_AT_ONCE * len(self.schedulers)
        for channel in running:
            channel.start()
        while running or (queued and not control.stopping.is_set()):
            while queued and len(running) < most and not control.stopping.is_set():
                running.append(queued.popleft())
                running[-1].start()
            control.changed.wait(0.005 if any(channel.ended.is_set() for channel in running) else 0.1)
            control.changed.clear()
            for channel in tuple(running):
                if control.stopping.is_set() or perf_counter() > channel.deadline:
                    channel.end()
                if self._is_over(channel):
                    running.remove(channel)
                    channel.status.state = "failed" if channel.status.state == "failed" else "finished"
                    if channel.renderer:
                        channel.renderer.settle(keep_preview=not queued)
                    channel.delivery.latest = None
        for scheduler in self.schedulers:
            scheduler.close()

    def _is_over(self, channel: Channel) -> bool:
        recorded = not channel.renderer or channel.renderer.idle
        return channel.finished or self.control.overdue(_RESULTS_SECONDS if recorded else _RECORDINGS_SECONDS)

    def _close_outlets(self) -> None:
        sources = {name: channel.status for name, channel in self.channels.items()}
        if any(status.live for status in sources.values()):
            self.control.stop()  # A camera's lines may be dropped, so a stalled taker isn't waited for.
        for outlet in self.outlets:
            outlet.close()
        for outlet in self.outlets:
            while not outlet.wait(0.05) and not self.control.overdue(_OUTLETS_SECONDS):
                pass
            outlet.abandon(sources)
