"""What every kind of source gives the pipeline."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from rtyolo.picture import Picture
from rtyolo.system.stopwatch import Stopwatch

if TYPE_CHECKING:
    from av import AudioFrame


class Decoded(NamedTuple):
    picture: Picture
    stamp: float | None
    """Seconds on the source's own clock, if it has one."""
    arrived: float
    """By `perf_counter`, before decoding."""
    path: str | None = None
    """For a still picture."""


class Sound(NamedTuple):
    samples: AudioFrame
    stamp: float | None


class Link(NamedTuple):
    """A camera came or went."""

    up: bool
    reason: str


class Loss(NamedTuple):
    """Part of the input can't be read; the rest follows."""

    message: str


class Shed(NamedTuple):
    """A camera's frame was thrown away undecoded, to catch up."""

    seconds: float


Item = Decoded | Sound | Link | Loss | Shed
Items = Generator[Item, None, None]


@dataclass(frozen=True)
class Reading:
    """How one pass over a source is made."""

    stop: Event = field(default_factory=Event)
    watch: Stopwatch = field(default_factory=Stopwatch)
    gpu: int | None = None
    """Decode on this GPU where it can."""
    with_sound: bool = False
    threads: int = 1


class Reader(ABC):
    """A source. The attributes may change until its first frame, and when it reconnects."""

    live = False
    total: int | None = None
    """Frames expected."""
    rate: float | None = None
    """Frames a second, as declared."""
    sound: tuple[int, int] | None = None
    """The audio's sample rate and channels, if it is being read."""
    splices = False
    """The format lets its clock leap ahead with no time passing."""
    bursts = False
    """Live frames come seconds' worth at a time."""

    @abstractmethod
    def items(self, reading: Reading) -> Items:
        """Raises SourceError when no more can be had."""
