"""Which boxes are kept."""

from __future__ import annotations

from dataclasses import dataclass

from rtyolo.settings import values
from rtyolo.settings.group import Options, option
from rtyolo.thresholds import MAX_DETECTIONS, Thresholds


@dataclass(frozen=True, kw_only=True)
class BoxOptions(Options):
    """Boxes"""

    conf: float = option(Thresholds.conf, values.number(0, 1), "SCORE", "Keep boxes that score above this.")
    iou: float = option(
        Thresholds.iou, values.number(0, 1), "IOU", "Drop a box that overlaps a better one by more."
    )
    max_det: int = option(
        Thresholds.max_det, values.number(1, MAX_DETECTIONS, whole=True), "N", "Most boxes in a frame."
    )
    classes: tuple[str | int, ...] | None = option(None, values.words, "LIST", "Keep only these: person,car.")
