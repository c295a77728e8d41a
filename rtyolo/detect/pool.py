"""A backend whose lanes are lent to whichever thread has a batch."""

from collections.abc import Sequence
from queue import SimpleQueue

from rtyolo.detect.backend import Backend, Job, Lane
from rtyolo.detect.device import Split
from rtyolo.detections import Detections
from rtyolo.errors import UsageError
from rtyolo.geometry import Size
from rtyolo.models.description import Model, Precision
from rtyolo.system.stopwatch import Stopwatch


class LanePool:
    def __init__(self, model: Model, size: Size, precision: Precision, gpu: int | None, split: Split) -> None:
        self.size = size
        self.backend = _backend(model, size, precision, gpu, split)
        free: SimpleQueue[Lane] = SimpleQueue()
        for lane in self.backend.lanes:
            free.put(lane)
        self._free: SimpleQueue[Lane] | None = free

    def detect(self, jobs: Sequence[Job], stopwatch: Stopwatch) -> list[Detections]:
        if (free := self._free) is None:
            raise UsageError("the detector was closed while it was in use.")
        lane = free.get()
        try:
            return lane.detect(jobs, stopwatch)
        finally:
            free.put(lane)

    def close(self) -> None:
        """Lets go of the lanes, since a finished run still holds its pool. Batches under way finish."""
        self._free = None
        self.backend.close()


def _backend(model: Model, size: Size, precision: Precision, gpu: int | None, split: Split) -> Backend:
    if gpu is not None:
        from rtyolo.detect.gpu.backend import GpuBackend

        return GpuBackend(model, size, precision, gpu, *split)
    from rtyolo.detect.cpu.backend import CpuBackend

    if precision != "fp32":
        from rtyolo.models.precision import with_precision

        model = with_precision(model, precision)
    return CpuBackend(model, size, *split)
