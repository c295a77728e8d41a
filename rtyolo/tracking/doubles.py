"""Tells a second box on one object from a second object."""

INSIDE = 0.7
"""A box with this share of its area in another of its class is a part of it, or is round it and more."""
SMALLEST_PART = 0.2
"""Of the larger box's area. Anything smaller is something farther off."""
TWIN_IOU = 0.7
"""Boxes that overlap this much are two opinions of one object, whatever their classes."""


def is_double(
    box: list[float], class_id: int, score: float, rivals: list[tuple[list[float], int, float]]
) -> bool:
    """Whether the box repeats one that scores more. Rivals are boxes with their classes and scores."""
    x1, y1, x2, y2 = box
    for (left, top, right, bottom), its_class, its_score in rivals:
        if left < x2 and x1 < right and top < y2 and y1 < bottom and its_score > score:
            shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
            small, large = sorted(((x2 - x1) * (y2 - y1), (right - left) * (bottom - top)))
            if shared > TWIN_IOU * (small + large - shared):
                return True
            if its_class == class_id and shared > INSIDE * small and small > SMALLEST_PART * large:
                return True
    return False
