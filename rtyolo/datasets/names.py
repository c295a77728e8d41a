"""Matching class names across the ways in which they are spelt."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def coco_spelling(name: str) -> str:
    """VOC and Darknet write `motorbike` for COCO's `motorcycle`, and others write `Cell_phone`."""
    plain = " ".join(name.casefold().replace("_", " ").split())
    return _COCO_SPELLINGS.get(plain, plain)


def match_classes(names: Sequence[str], known: Sequence[str]) -> NDArray[np.int64]:
    """Each name's place in `known`, or -1. An exact match wins over another spelling."""
    exact = {name: index for index, name in enumerate(known)}
    loose = {coco_spelling(name): index for name, index in exact.items()}
    return np.array([exact.get(name, loose.get(coco_spelling(name), -1)) for name in names], np.int64)
