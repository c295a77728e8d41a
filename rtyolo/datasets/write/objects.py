"""What both label formats are given to write."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NOTICE = "Model-labelled by rtyolo."

_PAIRS = "eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"
BODY = ("nose", *(f"{side}_{part}" for part in _PAIRS for side in ("left", "right")))
"""COCO's keypoints, in its order."""


class Object(NamedTuple):
    """In the upright picture's pixels."""

    class_id: int
    score: float
    box: NDArray[np.float64]
    polygon: NDArray[np.float64] | None
    """[n, 2], from a mask or a rotated box."""
    keypoints: NDArray[np.float64] | None
    """[n, 3] as x, y and 2; all 0 for one that wasn't seen."""
