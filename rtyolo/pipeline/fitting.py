"""The network's input size for a source, so that little work goes on padding."""

import numpy as np

from rtyolo.detect.detector import Detector
from rtyolo.geometry import Size
from rtyolo.picture import Picture

_USUAL_SHAPES = (Size(1920, 1080), Size(1080, 1920), Size(1440, 1080))


def input_size(detector: Detector, picture: Picture, alone: bool) -> Size:
    """Each size costs an engine, so several sources choose among a few.

    The choice rests on the source's own shape, so its boxes don't depend on which others share its worker.
    """
    needed = detector.fitted_size(picture)
    if alone:
        return needed
    blanks = (np.broadcast_to(np.uint8(0), (shape.height, shape.width, 3)) for shape in _USUAL_SHAPES)
    usual = (detector.fitted_size(Picture((blank,))) for blank in blanks)
    return next((s for s in usual if s.width >= needed.width and s.height >= needed.height), detector.size)
