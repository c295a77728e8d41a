"""What to blur. Wherever there is doubt, it is more."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from rtyolo.detections import Detections
from rtyolo.geometry import Size
from rtyolo.look import Box, Cover

WEAK_SCORE = 0.1
"""A box that scores above this is blurred, though it may be too weak to report."""
MOST_COVERS = 1000
"""A frame with this many is blurred whole."""
BETWEEN_SECONDS = 1.1
"""A frame is covered from the detections before and after it if they are no further apart than this."""
_BESIDE_SECONDS = 0.15
"""Or from those on one side alone, if they are this near."""
_HOLD_SECONDS = 0.6
"""How long a place stays blurred after its object was last seen."""
_MARGIN = 0.06
_SPEED = 0.7
"""How far an object that isn't seen is taken to stray in a second. Both are shares of its longer side."""
_FASTEST = 4
"""Two boxes may be one object if it moved no faster than this, in the same measure."""


class Sighting(NamedTuple):
    """What was blurred in a frame that the detector saw."""

    time: float
    covers: Sequence[Cover]


def everything(size: Size) -> tuple[Cover, ...]:
    return (Cover((0, 0, *size)),)


class Memory:
    """Covers one source's detections, and for a moment the places of those that have just vanished.

    It doesn't ask the tracker, which never sees what a filter or a step has dropped.
    """

    def __init__(self) -> None:
        self._boxes, self._times = np.empty((0, 4), np.float32), np.empty(0)

    def covers(self, found: Detections, time: float) -> tuple[Cover, ...]:
        ages = time - self._times
        recent = (ages > 0) & (ages <= _HOLD_SECONDS)  # Still pictures all have the time 0.
        # A box that shrinks has lost a part of its object, such as the head.
        lost = recent & ~_within(self._boxes, found.boxes, 2 * _MARGIN)
        held = _grown(self._boxes[lost], _MARGIN + _SPEED / 2 * ages[lost, None])
        self._boxes = np.concatenate([found.boxes, self._boxes[lost]])[:MOST_COVERS]
        self._times = np.concatenate([np.full(len(found), time), self._times[lost]])[:MOST_COVERS]
        covers = _plain(_grown(found.boxes, _MARGIN))
        if found.masks is not None:
            covers = [_around(mask) or cover for mask, cover in zip(found.masks, covers, strict=True)]
        return (*covers, *_plain(held))


def with_next(own: Sighting, after: Sighting | None) -> tuple[Cover, ...]:
    """For a frame that the detector saw: what it finds next may have been there already, and been missed."""
    if not (after and 0 < after.time - own.time <= BETWEEN_SECONDS):
        return tuple(own.covers)
    later = _boxes(after)
    new = later[~_within(later, _boxes(own), 2 * _MARGIN)]
    return (*own.covers, *_plain(_grown(new, _SPEED / 2 * (after.time - own.time))))


def between(before: Sighting | None, after: Sighting | None, time: float, size: Size) -> tuple[Cover, ...]:
    """For a frame that the detector passed over. Masks would be out of date, so their boxes stand in."""
    sides = [side for side in (before, after) if side]
    if not (before and after and after.time - before.time <= BETWEEN_SECONDS):
        sides = [side for side in sides if abs(side.time - time) <= _BESIDE_SECONDS]
    if not sides:
        return everything(size)
    boxes = list(map(_boxes, sides))
    gaps = [abs(side.time - time) for side in sides]
    if len(sides) == 1:
        return tuple(_plain(_grown(boxes[0], 2 * _SPEED * gaps[0])))
    seconds, parts = sum(gaps), []
    for own, other, gap in zip(boxes, boxes[::-1], gaps, strict=True):
        # An object with no partner could have gone anywhere near; one with a partner is on the way to it.
        parts.append(_grown(own, _SPEED / 2 * gap))
        start, end = _partners(own, other, _FASTEST * seconds)
        parts.append(_grown(start + (end - start) * (gap / (seconds or 1)), _SPEED / 2 * min(gaps)))
    return tuple(_plain(np.concatenate(parts)))


def _boxes(sighting: Sighting) -> Any:
    return np.array([cover.box for cover in sighting.covers], np.float32).reshape(-1, 4)


def _partners(boxes: Any, others: Any, reach: float) -> tuple[Any, Any]:
    """The boxes that have another within reach, and for each the one that is most like it."""
    if not len(others):
        return others, others
    distances = np.abs(boxes[:, None] - others).max(axis=2)
    near = distances.min(axis=1) <= reach * _longer(boxes)[:, 0]
    return boxes[near], others[distances.argmin(axis=1)[near]]


def _within(boxes: Any, others: Any, slack: float) -> Any:
    """Whether each box is inside one of the others that is about its size."""
    outer = _grown(others, slack)
    inside = (boxes[:, None, :2] >= outer[:, :2]) & (boxes[:, None, 2:] <= outer[:, 2:])
    return (inside.all(axis=2) & (2 * _longer(boxes) > _longer(others).T)).any(axis=1)


def _longer(boxes: Any) -> Any:
    return (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True)


def _grown(boxes: Any, share: Any) -> Any:
    return boxes + (_longer(boxes) * share + 2) * np.array([-1, -1, 1, 1], np.float32)


def _plain(boxes: Any) -> list[Cover]:
    return [Cover(tuple(box)) for box in boxes.tolist()]


def _around(mask: Any) -> Cover | None:
    """A mask with a margin, of at least one of its coarse cells. None for one that is empty."""
    inside = (mask.logits > 0).view(np.uint8)
    if not inside.any():
        return None
    (x1, y1, x2, y2), (rows, columns) = mask.span, inside.shape
    margin = max(round(_MARGIN * max(rows, columns)), 1)
    wider = cv2.dilate(np.pad(inside, margin), np.ones((2 * margin + 1, 2 * margin + 1), np.uint8))
    dx, dy = margin * (x2 - x1) / columns, margin * (y2 - y1) / rows
    box: Box = x1 - dx, y1 - dy, x2 + dx, y2 + dy
    return Cover(box, wider.astype(np.float32) * 2 - 1)
