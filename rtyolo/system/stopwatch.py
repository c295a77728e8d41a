"""Where a thread's time goes."""

from array import array
from collections import defaultdict
from time import perf_counter


class Stopwatch:
    """Belongs to one thread. Each lap starts where the last ended, so the stages add up to its wall time.

    Only totals are kept unless `detailed`, so a run of any length takes the same memory.
    """

    def __init__(self, name: str = "", detailed: bool = False) -> None:
        self.name = name
        self.detailed = detailed
        self.started = self.latest = perf_counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.frames: defaultdict[str, int] = defaultdict(int)
        self.spans: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        """For each stage: start, seconds, frames, start, ..."""
        self.device: Stopwatch | None = None
        """What CUDA events measured while this thread waited for the GPU."""

    def lap(self, stage: str, frames: int = 1) -> None:
        """Put the time since the last lap down to `stage`."""
        now = perf_counter()
        self.add(stage, self.latest, now - self.latest, frames)
        self.latest = now

    def add(self, stage: str, start: float, seconds: float, frames: int = 1) -> None:
        self.seconds[stage] += seconds
        self.frames[stage] += frames
        if self.detailed:
            self.spans[stage].extend((start, seconds, frames))

    def add_device(self, stage: str, start: float, seconds: float, frames: int = 1) -> None:
        if self.device is None:
            self.device = Stopwatch(f"{self.name} GPU", self.detailed)
        self.device.add(stage, start, seconds, frames)
