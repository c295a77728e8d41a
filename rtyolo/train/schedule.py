"""How a run's settings follow its progress from 0 to 1."""

import numpy as np

from rtyolo.geometry import Size
from rtyolo.train.options import SIZE_STEP


def rate_at(progress: float) -> float:
    """The share of the highest learning rate: a short warm-up, then a straight line down."""
    return float(np.interp(progress, [0, 0.02, 0.2, 1], [0.05, 1, 1, 0.01]))


def mosaics_at(progress: float) -> float:
    """The share of tiled scenes. Few at the end, where scenes should look like real input."""
    return 0.5 if progress < 0.85 else 0.15


def size_at(progress: float, side: int, rng: np.random.Generator) -> Size:
    """Small at first, which is quicker, and in the shapes that cameras have."""
    width = side * np.interp(progress, [0.15, 0.85], [2 / 3, 1])
    height = width * rng.choice([1, 3 / 4, 9 / 16], p=[0.2, 0.5, 0.3])
    return Size(*(max(2, round(length / SIZE_STEP)) * SIZE_STEP for length in (width, height)))
