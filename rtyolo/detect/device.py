"""Which device does the work, and how it is shared out."""

import logging
from typing import NamedTuple

from rtyolo.cuda import probe
from rtyolo.errors import DeviceError, UsageError
from rtyolo.system.cores import cores

log = logging.getLogger("rtyolo")

_MOST_LANES = 8
_MOST_THREADS = 8
_LARGEST_BATCH = 8
_MOST_VIEWS_AT_ONCE = 32


class Split(NamedTuple):
    """How many batches are in flight, and how wide each is: threads on a CPU, pictures on a GPU."""

    lanes: int
    width: int


def choose_gpu(device: str) -> int | None:
    """The GPU's number, or None for the CPU. Only `auto` ever falls back."""
    if "," in device:
        raise UsageError(f"one detector runs on one device, not on {device}.")
    if device == "cpu" or (device == "auto" and not probe.nvidia_gpu_present()):
        return None
    index = int(device.partition(":")[2] or 0)
    if not (problem := probe.gpu_problem(index)):
        return index
    if device != "auto":
        raise DeviceError(problem)
    log.warning("using the CPU: %s", problem)
    return None


def split(gpu: bool, cameras: int | None, views: int = 1) -> Split:
    """`cameras` is how many pictures can be waiting at once, or None when there is always another.
    With tiles, each picture has several `views`.

    On a CPU, several one-thread passes get through the most pictures; one wide pass answers soonest.
    """
    if gpu and views > 1:
        return Split(2, min(max(views, _LARGEST_BATCH), _MOST_VIEWS_AT_ONCE))
    if gpu:
        return Split(2, min(cameras or _LARGEST_BATCH, _LARGEST_BATCH))
    lanes = min(cameras or _MOST_LANES, _MOST_LANES, cores())
    return Split(lanes, min(cores() // lanes, _MOST_THREADS))
