"""Where tags go, so that in a crowd they hide neither each other nor the people."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rtyolo.detections import Detections
from rtyolo.outputs.draw.lettering import lettering, line_height
from rtyolo.outputs.draw.palette import Bgr
from rtyolo.outputs.draw.shapes import Pen, Tag

MOST_TAGS = 100
_MOST_HIDDEN = 0.15
"""The share of another object's box that a tag may cover."""

Words = tuple[str, ...]
"""Each is set by itself, so a name that reads from right to left can't carry off the numbers beside it."""


def tag(pen: Pen, words: Words, x: float, y: float, colour: Bgr) -> Tag:
    """With its bottom-left corner at x, y."""
    words, width, height = _measure(words, pen.text_height)
    return Tag(pen.place(x, y - height, width, height), words, pen.text_height, colour)


def wordings(found: Detections, parts: frozenset[str]) -> list[tuple[Words, Words]]:
    """The short and the full form of each tag, for the best boxes. Both may be empty."""
    count = min(len(found), MOST_TAGS)
    names = ids = scores = blank = [""] * count
    if "labels" in parts:
        names = [f" {found.names[class_id]}" for class_id in found.class_ids[:count].tolist()]
    if "ids" in parts and found.track_ids is not None:
        ids = [f" #{track_id}" if track_id else "" for track_id in found.track_ids[:count].tolist()]
    if "scores" in parts:
        scores = [f" {score:.2f}" for score in found.scores[:count].tolist()]
    extras = [
        [_extra(key, value) for value in values[:count].tolist()] if "labels" in parts else blank
        for key, values in found.extras.items()
    ]
    fulls = [tuple(filter(None, words)) for words in zip(names, ids, scores, *extras, strict=True)]
    return [((number,) if number else full[:1], full) for number, full in zip(ids, fulls, strict=True)]


def _extra(key: str, value: Any) -> str:
    """Text speaks for itself, a number needs its name, and a list is too long for a tag."""
    if isinstance(value, bool):
        return f" {key}" if value else ""
    if isinstance(value, int | float):
        return f" {key}={round(value, 2)}" if value == value else ""
    return f" {value}" if isinstance(value, str) and value else ""


def arrange(pen: Pen, forms: Sequence[tuple[Tag, Tag]], boxes: Any, taken: Sequence[Tag]) -> list[Tag]:
    """Choose between each box's short tag, its full one and none. `boxes` are in the same order, best first.

    Every box that has room gets its short tag before any gets its full one.
    """
    count = len(forms)
    tags = [*(short for short, _ in forms), *(full for _, full in forms), *taken]
    areas = np.array([one.area for one in tags], np.float32)
    others = np.concatenate([areas, np.asarray(boxes, np.float32)])
    x1, y1, x2, y2 = np.ascontiguousarray(others.T)
    left, top, right, bottom = areas.T[:, : 2 * count, None]
    shared = np.maximum(np.minimum(right, x2) - np.maximum(left, x1), 0)
    shared *= np.maximum(np.minimum(bottom, y2) - np.maximum(top, y1), 0)
    allowed = _MOST_HIDDEN * (x2 - x1) * (y2 - y1)
    allowed[: len(tags)] = 0
    # Each tag has a number, with a bit for every tag that it touches and then for every box that it hides.
    rows = np.packbits(shared > allowed, axis=1, bitorder="little")
    packed, length = rows.tobytes(), rows.shape[1]
    present = -1 << 2 * count
    chosen: dict[int, Tag] = {}
    for index in range(2 * count):
        box = index % count
        clashes = int.from_bytes(packed[index * length : (index + 1) * length], "little") & present
        if not clashes & ~(1 << box | 1 << len(tags) + box):
            present |= 1 << index
            chosen[box] = tags[index]
    return list(chosen.values())


@lru_cache(maxsize=4096)
def _measure(words: Words, text_height: int) -> tuple[Words, int, int]:
    words = (*words, " ")
    return words, sum(lettering(word, text_height).shape[1] for word in words), line_height(text_height)
