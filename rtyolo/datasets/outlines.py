"""Masks as the polygons that label files hold, and back."""

from typing import Any

import cv2
import numpy as np
from faster_coco_eval.core import mask as run_lengths
from numpy.typing import NDArray

from rtyolo.geometry import Size
from rtyolo.masks import Mask

Points = NDArray[np.float64]
"""[n, 2] as x, y."""

_TOLERANCE = 0.6
"""Pixels. Enough to straighten a staircase."""


def polygon_of(mask: Mask) -> Points | None:
    """One polygon, as YOLO's lines need: separate parts and holes are joined by bridges of no width."""
    # A contour goes through pixels' centres. Traced round the pixels' corners, it keeps the mask's size.
    pixels = np.pad(mask.crop(), 1)
    corners = pixels[:-1, :-1] | pixels[1:, :-1] | pixels[:-1, 1:] | pixels[1:, 1:]
    contours, _ = cv2.findContours(corners.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    simplified = (cv2.approxPolyDP(contour, _TOLERANCE, True)[:, 0].astype(float) for contour in contours)
    parts = sorted((part for part in simplified if len(part) >= 3), key=len, reverse=True)
    if not parts:
        return None
    whole = parts[0]
    for part in parts[1:]:
        gaps = np.square(whole[:, None] - part).sum(axis=2)
        leave, enter = np.unravel_index(gaps.argmin(), gaps.shape)
        whole = np.concatenate([whole[: leave + 1], part[enter:], part[: enter + 1], whole[leave:]])
    return whole + mask.bounds[:2]


def rectangle(box: NDArray[Any]) -> Points:
    return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2).astype(float)


def run_lengths_of(outline: Any, size: Size) -> dict[str, Any]:
    """COCO's compressed form of any `segmentation`. Raises ValueError, since the C code checks nothing."""
    width, height = size
    if isinstance(outline, dict):
        counts = outline.get("counts", [])
        if outline.get("size") != [height, width]:
            raise ValueError(f"a mask's size is not [{height}, {width}]")
        if isinstance(counts, str):
            return outline
        if np.min(counts) < 0 or np.sum(counts) != width * height:
            raise ValueError("a mask's counts don't add up to its size")
        return run_lengths.frPyObjects(outline, height, width)
    polygons = [np.array(polygon, float).reshape(-1, 2) for polygon in outline]
    if not all((np.abs(polygon) < 4 * max(size)).all() for polygon in polygons):
        raise ValueError("a polygon lies far outside the picture")
    # Three points at least, or the list would be taken for a box.
    flat = [polygon.ravel().tolist() for polygon in polygons if len(polygon) >= 3] or [[0.0] * 6]
    return run_lengths.merge(run_lengths.frPyObjects(flat, height, width))
