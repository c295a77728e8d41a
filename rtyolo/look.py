"""What a result's picture is to show, and to hide, beyond the detections themselves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # NumPy is too slow to load for --help.
    import numpy as np
    from numpy.typing import NDArray

    from rtyolo.regions import XY

PARTS = ("boxes", "labels", "scores", "ids", "masks", "poses", "trails", "regions")
USUAL_PARTS = frozenset(PARTS) - {"trails"}

Box = tuple[float, float, float, float]


class Cover(NamedTuple):
    """A part of the picture to blur."""

    box: Box
    grid: NDArray[np.float32] | None = None
    """Stretched over the box, it is above 0 where to blur. Without it, the whole box is."""


@dataclass(frozen=True, eq=False)
class Look:
    parts: frozenset[str] = USUAL_PARTS
    covers: tuple[Cover, ...] = ()
    trails: Mapping[int, tuple[XY, ...]] = field(default_factory=dict)
    """For each track's id, where it has been, oldest first."""
    ignored: tuple[tuple[XY, ...], ...] = ()
    """The outlines of the areas whose objects are dropped."""


USUAL_LOOK = Look()
