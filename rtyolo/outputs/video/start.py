"""From a source's targets to its video output."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rtyolo.outputs.rtsp.publish import Publisher
from rtyolo.outputs.video.encoder import Settings
from rtyolo.outputs.video.output import VideoOutput
from rtyolo.outputs.video.recorder import Recorder
from rtyolo.results import Event, Moment
from rtyolo.status import SourceStatus
from rtyolo.system.control import Control
from rtyolo.system.cores import cores

if TYPE_CHECKING:
    from rtyolo.outputs.targets import Targets
    from rtyolo.sources.source import Input

_LONGEST_INDEXED_SECONDS = 6 * 3600


def open_video(
    source: Input,
    targets: Targets,
    status: SourceStatus,
    control: Control,
    gpu: int | None,
    announce: Callable[[Event], None],
    lasts: float,
) -> VideoOutput:
    """Call this at the first frame, which `lasts` so many seconds."""
    options, live = source.options, status.live

    def opened(start: Moment, path: Path) -> None:
        status.recording = str(path)
        if options.segment:
            announce(Event.at(start, "segment", path=str(path)))

    recorder = publisher = None
    if targets.recording:
        frames = options.max_frames and options.max_frames * lasts
        longest = min(filter(None, (options.duration, options.segment, frames, float("inf"))))
        endless = live and longest > _LONGEST_INDEXED_SECONDS
        recorder = Recorder(targets.recording, options.overwrite, endless, opened)
    if targets.publish:
        publisher = Publisher(source.name, targets.publish, lambda count: status.drop("publish", count))
    threads = min(max(cores() // 2, 1), 4) if live else min(cores(), 16)
    settings = Settings(1 / lasts, live or bool(publisher), gpu, threads)
    return VideoOutput(source.name, recorder, publisher, settings, source.reader.sound)
