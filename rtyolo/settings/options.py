"""Every group of options that a run takes."""

from dataclasses import dataclass

from rtyolo.settings.boxes import BoxOptions
from rtyolo.settings.capture import CaptureOptions
from rtyolo.settings.drawing import DrawOptions
from rtyolo.settings.group import Options
from rtyolo.settings.labels import LabelOptions
from rtyolo.settings.model import DetectorOptions
from rtyolo.settings.outputs import OutputOptions
from rtyolo.settings.tracking import TrackOptions
from rtyolo.settings.watching import RunOptions
from rtyolo.settings.workers import WorkerOptions


@dataclass(frozen=True, kw_only=True)
class SourceOptions(OutputOptions, DrawOptions, TrackOptions, CaptureOptions, BoxOptions):
    """What may differ from one source to the next."""


GROUPS: tuple[type[Options], ...] = (
    DetectorOptions,
    OutputOptions,
    LabelOptions,
    DrawOptions,
    RunOptions,
    BoxOptions,
    TrackOptions,
    CaptureOptions,
    WorkerOptions,
)
"""Everything that a run takes, in the order of its help."""
