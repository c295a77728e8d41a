"""Tells a second box on one object from a second object."""

from typing import Any

import cv2

INSIDE = 0.7
"""A box with this share of its area in another of its class is a part of it, or is round it and more."""
SMALLEST_PART = 0.2
"""Of the larger box's area. Anything smaller is something farther off."""
TWIN_IOU = 0.7
"""Boxes that overlap this much are two opinions of one object, whatever their classes."""

Claim = tuple[list[float], int, float, Any]
"""A box, its class and its score; and if it is rotated its corners, since ships moored side by side on a
slant have nearly the same upright box."""


def is_double(claim: Claim, rivals: list[Claim]) -> bool:
    """Whether the box repeats one that scores more."""
    (x1, y1, x2, y2), class_id, score, corners = claim
    for (left, top, right, bottom), its_class, its_score, its_corners in rivals:
        if left < x2 and x1 < right and top < y2 and y1 < bottom and its_score > score:
            if corners is None or its_corners is None:
                shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
                small, large = sorted(((x2 - x1) * (y2 - y1), (right - left) * (bottom - top)))
            else:
                shared = cv2.intersectConvexConvex(corners, its_corners)[0]
                small, large = sorted(map(cv2.contourArea, (corners, its_corners)))
            if shared > TWIN_IOU * (small + large - shared):
                return True
            if its_class == class_id and shared > INSIDE * small and small > SMALLEST_PART * large:
                return True
    return False
