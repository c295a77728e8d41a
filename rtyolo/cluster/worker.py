"""The Ray actor: one detector, and the ordinary pipeline over it. It knows nothing after a restart."""

from __future__ import annotations

import logging
import os
import socket
import tempfile
import threading
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Queue
from typing import IO, Any, NamedTuple

from rtyolo.detect.detector import Detector
from rtyolo.errors import RtyoloError
from rtyolo.models.cache import Converted, store, stored
from rtyolo.models.description import Model
from rtyolo.models.precision import calibrated_path
from rtyolo.outputs.files import writing
from rtyolo.outputs.targets import Targets
from rtyolo.picture import Picture
from rtyolo.pipeline.pipeline import Pipeline
from rtyolo.results import Record
from rtyolo.sources.source import Input
from rtyolo.sources.video import VideoFile
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.paths import cache_folder

_MOST_RECORDS = 1024
"""Between two reports. Past this a video waits, and a camera's lines are dropped and counted."""
_MOST_MESSAGES = 1000


class Forgotten(Exception):
    """Ray restarted the worker since the shift began, or its node has gone."""


@dataclass(frozen=True)
class Recipe:
    """What a worker makes its detector from. The paths are the driver's."""

    model: Model
    calibrated: Model | None
    gpu: bool
    options: dict[str, Any]


class Report(NamedTuple):
    done: bool
    records: list[Record]
    sources: list[SourceStatus]
    stages: dict[str, tuple[float, int]]
    messages: list[tuple[int, str]]
    """Log levels and lines."""
    error: BaseException | None


class _Shift:
    """One pipeline, the files that were sent for it, and the sink that holds its records for the driver."""

    name = "ray"

    def __init__(self) -> None:
        self.pipeline = Pipeline(Control(False))
        self.started = False
        self.copies: dict[Path, IO[bytes]] = {}
        self.records: Queue[Record] = Queue(_MOST_RECORDS)

    def write(self, record: Record) -> None:
        self.records.put(record)

    def close(self) -> None:
        pass

    def end(self) -> None:
        self.pipeline.control.stop()
        if self.started:
            self.pipeline.done.wait()
        for copy in self.copies.values():
            copy.close()


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[tuple[int, str]] = deque(maxlen=_MOST_MESSAGES)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))


class Worker:
    """It has one shift at a time of each `kind`, so that videos don't wait for cameras to end."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._detector: Detector | None = None
        self._shifts: dict[str, _Shift] = {}
        self._messages = _Messages()
        self._aliases: dict[str, str] = {}
        log = logging.getLogger("rtyolo")
        log.addHandler(self._messages)
        log.setLevel(logging.INFO)
        self._node = os.getppid()
        threading.Thread(target=self._end_with_node, name="orphan", daemon=True).start()

    def open(self, kind: str) -> tuple[str, int]:
        """End any earlier shift of this kind and begin another. Gives the host and the process."""
        self._check_node()
        if earlier := self._shifts.get(kind):
            earlier.end()
        self._shifts[kind] = _Shift()
        return socket.gethostname(), os.getpid()

    def lacks(self, videos: dict[Path, tuple[int, int]]) -> list[Path]:
        """Which of these videos, and of the model's files, must be sent."""
        graphs = [] if self._detector else [model.path for model, _ in self._missing_graphs()]
        return graphs + [path for path, theirs in videos.items() if fingerprint(path) != theirs]

    def receive(self, kind: str, path: Path, data: bytes) -> None:
        """A copy has no name on the disk, so a killed worker leaves none behind."""
        copies = self._shift(kind).copies
        with writing(f"a copy of {path.name} in {tempfile.gettempdir()}"):
            if path not in copies:
                copies[path] = tempfile.TemporaryFile()  # noqa: SIM115
            copies[path].write(data)
            copies[path].flush()

    def start(self, kind: str, planned: list[tuple[Input, Targets]]) -> None:
        shift = self._shift(kind)
        self._detector = self._detector or self._make_detector(shift)
        for source, _ in planned:
            if isinstance(source.reader, VideoFile) and (copy := shift.copies.get(source.reader.path)):
                copy.seek(0)
                self._aliases = {(alias := f"/dev/fd/{copy.fileno()}"): str(source.reader.path)}
                source.reader.path = Path(alias)
        shift.pipeline.build(planned, [self._detector], [shift], None)
        shift.pipeline.start(ExitStack())
        shift.started = True

    def report(self, kind: str, stop: bool) -> Report:
        shift = self._shift(kind)
        pipeline, lines = shift.pipeline, self._messages.lines
        if stop:
            pipeline.control.stop()
        done = pipeline.done.is_set()  # First, so that a last report holds everything.
        records = [shift.records.get() for _ in range(shift.records.qsize())]
        messages = [lines.popleft() for _ in range(len(lines))]
        for alias, path in self._aliases.items():
            messages = [(level, line.replace(alias, path)) for level, line in messages]
        if (error := pipeline.control.error) and done and not isinstance(error, RtyoloError):
            raise error  # Ray brings a bug's traceback along.
        report = Report(done, records, pipeline.status(), pipeline.stage_totals(), messages, error)
        self._check_node()  # Last, or cameras that `_end_with_node` stopped would pass for finished.
        return report

    def picture(self, kind: str, source: str) -> Picture | None:
        preview = self._shift(kind).pipeline.preview(source)
        picture = preview.picture if preview else None
        if picture and picture.on_device:
            return Picture((picture.to_bgr(),), pixel_aspect=picture.pixel_aspect)
        return picture

    def _end_with_node(self) -> None:
        """A node that Ray gave up on can leave its workers behind, recording cameras that have moved."""
        while os.getppid() == self._node:
            time.sleep(1)
        for shift in tuple(self._shifts.values()):
            shift.end()
        os._exit(1)

    def _check_node(self) -> None:
        if os.getppid() != self._node:
            raise Forgotten

    def _shift(self, kind: str) -> _Shift:
        if kind not in self._shifts:
            raise Forgotten
        return self._shifts[kind]

    def _missing_graphs(self) -> list[tuple[Model, Path]]:
        """With the place in this machine's cache where each belongs."""
        model, calibrated = self._recipe.model, self._recipe.calibrated
        wanted = [(model, _cached_at(model)), *([(calibrated, calibrated_path(model))] if calibrated else [])]
        held = [stored(graph.name, path) for graph, path in wanted]
        return [
            pair
            for pair, found in zip(wanted, held, strict=True)
            if not found or found.digest != pair[0].digest
        ]

    def _make_detector(self, shift: _Shift) -> Detector:
        for graph, path in self._missing_graphs():
            with shift.copies.pop(graph.path) as copy:
                copy.seek(0)
                store(graph.name, path, Converted(copy.read(), graph.description, graph.any_batch))
        model, device = self._recipe.model, "cuda" if self._recipe.gpu else "cpu"
        return Detector(replace(model, path=_cached_at(model)), device=device, **self._recipe.options)


def _cached_at(model: Model) -> Path:
    return cache_folder("received") / f"{model.digest[:32]}.onnx"


def fingerprint(path: Path) -> tuple[int, int]:
    """Size and time: a path on another machine may hold another file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return -1, -1
    status = path.stat()
    return status.st_size, int(status.st_mtime)
