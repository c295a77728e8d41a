"""How a run's settings follow its progress from 0 to 1."""

import numpy as np

from rtyolo.geometry import Size
from rtyolo.train.options import SIZE_STEP


def rate_at(progress: float) -> float:
    """The share of the highest learning rate: a short warm-up, then a straight line down."""
    return float(np.interp(progress, [0, 0.02, 0.2, 1], [0.05, 1, 1, 0.01]))


def mosaics_at(progress: float) -> float:
    """The share of tiled scenes. Few at the end, where scenes should look like real input."""
    return 0.7 if progress < 0.85 else 0.3


def size_at(progress: float, side: int, rng: np.random.Generator) -> Size:
    """Small at first, which is quicker, and then in the shapes that cameras have.

    There are five in all, because each new size makes cuDNN and oneDNN choose their kernels again.
    """
    if progress < 0.65:
        width, shape = side * (0.7 if progress < 0.3 else 0.85), 3 / 4
    else:
        width, shape = side, rng.choice([1, 3 / 4, 0.6], p=[0.15, 0.45, 0.4])
    return Size(*(max(2, round(length / SIZE_STEP)) * SIZE_STEP for length in (width, width * shape)))
