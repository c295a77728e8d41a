"""Which boxes the detector keeps. It loads no NumPy, so that `--help` can show the defaults."""

from dataclasses import dataclass

MAX_DETECTIONS = 3000
"""The largest `max_det`."""


@dataclass(frozen=True)
class Thresholds:
    """They may differ from one picture to the next."""

    conf: float = 0.25
    """A box needs a score above this."""
    iou: float = 0.45
    """A box goes when its IoU with a kept box of its class is above this."""
    max_det: int = 300
    classes: frozenset[int] | None = None
    """Applied once each box has its class or classes, and before `max_det` counts."""
