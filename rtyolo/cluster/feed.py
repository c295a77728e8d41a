"""One source as the driver sees it: one run of records and one status, however often its worker is lost."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rtyolo.outputs.targets import Targets
from rtyolo.pipeline.outlet import Outlet
from rtyolo.regions import Tally
from rtyolo.results import Event, Moment, Record
from rtyolo.sources.source import Input
from rtyolo.status import SourceStatus, State

_COUNTERS = ("frames", "detected", "skipped", "reconnects", "boxes")


class Feed:
    """A camera goes on from where it was. A video starts again, and what was already given is passed over."""

    def __init__(
        self, source: Input, targets: Targets, outlets: Sequence[Outlet], here: SourceStatus
    ) -> None:
        self.source, self._targets, self._outlets = source, targets, outlets
        self.interruptions = 0
        self._here = here
        """Counts what the driver's own outputs drop."""
        self._status = replace(self._here, dropped={})
        self._earlier: SourceStatus | None = None
        self._host = ""
        # A video's records are known by their frame and their order within it.
        self._reached = self._given = (-1, 0)
        self._last_time = 0.0
        self._last_seen: float | None = None
        self._time_shift: float | None = None
        self._last_id = self._id_shift = 0

    @property
    def status(self) -> SourceStatus:
        status = self._status
        return replace(status, dropped=dict(Counter(status.dropped) + Counter(dict(self._here.dropped))))

    @property
    def over(self) -> bool:
        return self._status.state in ("finished", "failed")

    def plan(self) -> tuple[Input, Targets]:
        """What is left to do. After an interruption that goes into new files, and replaces none."""
        options, targets = self.source.options, replace(self._targets, jsonl=None)
        if self.interruptions:
            options = replace(options, overwrite=False)
            if isinstance(path := targets.recording, Path):
                stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
                targets = replace(targets, recording=path.with_stem(f"{path.stem}.{stamp}"))
        if self._earlier:
            duration = options.duration and max(options.duration - self._time_now(), 0.001)
            max_frames = options.max_frames and max(options.max_frames - self._earlier.frames, 1)
            options = replace(options, duration=duration, max_frames=max_frames)
        return replace(self.source, options=options), targets

    def update(self, status: SourceStatus, host: str, done: bool) -> None:
        self._host, self._here.live = host, status.live
        status.recording = f"{host}:{status.recording}" if status.recording else self._status.recording
        if status.state in ("finished", "failed") and not (done or self.source.reader.live):
            status.state = "running"  # Its last lines are still on the worker.
        if earlier := self._earlier:
            status.reconnects += bool(earlier.frames and status.frames)
            for counter in _COUNTERS:
                setattr(status, counter, getattr(status, counter) + getattr(earlier, counter))
            status.dropped = dict(Counter(status.dropped) + Counter(earlier.dropped))
            status.tally = _added(earlier.tally, status.tally)
            if status.state == "connecting" and earlier.frames:
                status.state = "reconnecting"
        self._status = status

    def take(self, record: Record) -> None:
        if is_segment := record.get("event") == "segment":
            record["host"] = self._host
        if self._here.live:
            self._carry_on(record)
        elif not is_segment:
            frame, order = self._reached
            self._reached = record["frame"], order + 1 if record["frame"] == frame else 0
            if self._reached <= self._given:
                return
            self._given = self._reached
        self._give(record)

    def interrupt(self) -> None:
        """The worker is lost."""
        if self.over:
            return
        status = self._status
        self.interruptions += 1
        self._reached, self._time_shift, self._id_shift = (-1, 0), None, self._last_id
        if status.live:
            self._earlier = status
            if status.state == "running":
                moment = Moment(status.name, max(status.frames - 1, 0), self._last_time, time.time())
                self._give(Event.at(moment, "disconnected", reason="its worker was lost").to_record())
        state: State = "reconnecting" if status.live and status.frames else "connecting"
        self._status = replace(status, state=state, fps=0)

    def fail(self) -> None:
        self._status = replace(self._status, state="failed", fps=0)

    def _give(self, record: Record) -> None:
        for outlet in self._outlets:
            if not self._here.live:
                outlet.wait_for_room(self._here)
            outlet.put_record(record, self._here)

    def _carry_on(self, record: Record) -> None:
        """Frames and times run on, and no track's id is given twice."""
        if self._time_shift is None:
            self._time_shift = self._time_now()
        record["frame"] += self._earlier.frames if self._earlier else 0
        record["time"] = round(record["time"] + self._time_shift, 3)
        if record["time"] >= self._last_time and "detections" in record:
            self._last_time, self._last_seen = record["time"], time.monotonic()
        for tracked in record.get("detections", [record]):
            if tracked.get("track_id"):
                tracked["track_id"] += self._id_shift
                self._last_id = max(self._last_id, tracked["track_id"])

    def _time_now(self) -> float:
        """By the driver's clock, since two workers' clocks may differ."""
        return 0 if self._last_seen is None else self._last_time + time.monotonic() - self._last_seen


def _added(earlier: Tally | None, now: Tally | None) -> Tally | None:
    if not earlier or not now:
        return now or earlier
    lines = {
        name: line._replace(
            crossings={
                way: dict(Counter(counts) + Counter(earlier.lines[name].crossings[way]))
                for way, counts in line.crossings.items()
            }
        )
        for name, line in now.lines.items()
    }
    return replace(now, lines=lines)
