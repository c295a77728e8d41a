"""The detections of a picture's overlapping views, merged so that each object is reported once, whole.

Two boxes are one object if they agree where both of their views can see. A box that a seam cuts short
thus matches the whole box from another view, or the other half, but not a neighbour that it lies inside.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rtyolo.detect.tiles import Window
from rtyolo.detections import Detections
from rtyolo.geometry import Boxes, Size
from rtyolo.masks import Mask

SAME = 0.5
"""The IoU, within what both views see, above which two boxes are one object."""
NEAR = 0.01
"""A box that ends within this share of a tile's side from a seam may go on beyond it."""


def merge(views: Sequence[Window], found: Sequence[Detections], limit: int) -> Detections:
    """The first view is the whole picture. Each one's boxes are in its own pixels."""
    view_ids = np.repeat(np.arange(len(views)), [len(each) for each in found])
    windows = np.array(views, np.float32)
    every = _together(found, windows[view_ids, :2], Size(*views[0][2:]))
    # Enough for `limit` objects that five views see, and a bound on the pairs that are compared.
    best = np.argsort(-every.scores, kind="stable")[: 8 * limit]
    every, view_ids = every[best], view_ids[best]
    is_cut = _is_cut(every.boxes, windows[view_ids], windows[0])
    groups = _groups(every, windows[view_ids], view_ids.tolist())

    seen_better = _seen_better(every.boxes, is_cut | (view_ids == 0), windows).tolist()
    cut_short = is_cut.tolist()
    scores, leaders, surest = every.scores.tolist(), [], []
    for group in groups:
        # A faint box from the shrunken whole picture is a worse guide than the tiles' sure pieces.
        whole = [
            member for member in group if not cut_short[member] and scores[member] > scores[group[0]] / 2
        ]
        if all(seen_better[member] for member in group):
            continue
        if not whole and len(group) > 1:
            _join(every, group)
        leaders.append((whole or group)[0])
        surest.append(group[0])
    merged = every[leaders[:limit]]
    merged.scores[:] = every.scores[surest[:limit]]
    return merged


def _together(found: Sequence[Detections], shifts: NDArray[np.float32], picture: Size) -> Detections:
    """All of them in the picture's pixels, given the corner of each one's view."""
    parts: dict[str, Any] = {
        key: np.concatenate([getattr(each, key) for each in found]) if isinstance(part, np.ndarray) else part
        for key, part in vars(found[0]).items()
    }
    parts["boxes"] += np.tile(shifts, 2)
    for points in (parts["keypoints"], parts["corners"]):
        if points is not None:
            points[..., :2] += shifts[:, None]
    if (masks := parts["masks"]) is not None:
        for index, (x, y) in enumerate(shifts.astype(int).tolist()):
            masks[index] = masks[index].moved(x, y, picture)
    return Detections(**parts)


def _is_cut(boxes: Boxes, windows: Boxes, picture: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each box reaches an edge of its window that isn't the picture's. The arrays broadcast."""
    margins = np.tile(windows[..., 2:] - windows[..., :2], 2) * NEAR
    room = (boxes - windows) * np.array([1, 1, -1, -1], np.float32)
    return np.asarray(((room < margins) & (windows != picture)).any(axis=-1))


def _seen_better(boxes: Boxes, poorly_seen: NDArray[np.bool_], windows: Boxes) -> NDArray[np.bool_]:
    """Whether a box that is cut, or from the shrunken whole picture, lies well within another tile.

    That tile would have found the object, if it were one.
    """
    seen = np.zeros(len(boxes), bool)
    seen[poorly_seen] = ~_is_cut(boxes[poorly_seen, None], windows[1:], windows[0]).all(axis=1)
    return seen


def _groups(every: Detections, windows: Boxes, view_ids: list[int]) -> list[list[int]]:
    """Each object's boxes, at most one from each view. The best comes first, and so does its group."""
    groups = [[index] for index in range(len(every))]
    seen_by = [1 << view for view in view_ids]
    homes = list(range(len(every)))
    for pair in _matches(every, windows):
        first, second = sorted(homes[index] for index in pair)
        if not seen_by[first] & seen_by[second]:
            seen_by[first] |= seen_by[second]
            for index in groups[second]:
                homes[index] = first
            groups[first], groups[second] = sorted(groups[first] + groups[second]), []
    return [group for group in groups if group]


def _matches(every: Detections, windows: Boxes) -> list[list[int]]:
    """The pairs of boxes of one class that agree where both views see, the closest first."""
    boxes = every.boxes
    # With the classes side by side on one line, a box can only meet those that start before it ends.
    starts, ends = boxes[:, ::2].T + every.class_ids * (1.0 + float(windows.max(initial=0)))
    order = np.argsort(starts, kind="stable")
    after = np.arange(1, len(order) + 1)
    counts = np.maximum(np.searchsorted(starts[order], ends[order]) - after, 0)
    a = np.repeat(order, counts)
    b = order[np.arange(len(a)) + np.repeat(after + counts - np.cumsum(counts), counts)]
    meet = (boxes[a, 1] < boxes[b, 3]) & (boxes[b, 1] < boxes[a, 3])
    a, b = a[meet], b[meet]
    one, other = _common(boxes[a], windows[b]), _common(boxes[b], windows[a])
    shared = _area(_common(one, other))
    overlaps = shared / np.maximum(_area(one) + _area(other) - shared, 1e-6)
    closest = np.argsort(-overlaps, kind="stable")[: np.count_nonzero(overlaps > SAME)]
    pairs: list[list[int]] = np.column_stack([a[closest], b[closest]]).tolist()
    return pairs


def _common(a: Boxes, b: Boxes) -> Boxes:
    return np.hstack([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])])


def _area(boxes: Boxes) -> NDArray[np.float32]:
    return np.maximum(boxes[:, 2] - boxes[:, 0], 0) * np.maximum(boxes[:, 3] - boxes[:, 1], 0)


def _join(every: Detections, pieces: list[int]) -> None:
    """Make the first piece the whole object."""
    first, boxes = pieces[0], every.boxes[pieces]
    every.boxes[first] = *boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)
    if every.keypoints is not None:
        points = every.keypoints[pieces]
        every.keypoints[first] = points[points[..., 2].argmax(axis=0), np.arange(points.shape[1])]
    if every.corners is not None:
        every.corners[first] = cv2.boxPoints(cv2.minAreaRect(every.corners[pieces].reshape(-1, 2)))
    if every.masks is not None:
        every.masks[first] = _union(list(every.masks[pieces]))


def _union(masks: list[Mask]) -> Mask:
    lefts, tops, rights, bottoms = zip(*(mask.bounds for mask in masks), strict=True)
    x, y = min(lefts), min(tops)
    pixels = np.zeros((max(max(bottoms) - y, 1), max(max(rights) - x, 1)), bool)
    for mask in masks:
        left, top, right, bottom = mask.bounds
        pixels[top - y : bottom - y, left - x : right - x] |= mask.crop()
    return Mask.from_pixels(pixels, x, y, masks[0].picture)
