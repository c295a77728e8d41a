"""Labelled pictures, for training and for measuring accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtyolo.datasets.names import match_classes
from rtyolo.geometry import Boxes, Size


class Label(NamedTuple):
    """One object, as a reader finds it. The fields are those of `Example`."""

    box: Sequence[float]
    class_id: int
    area: float
    crowd: bool = False
    outline: Any = None
    keypoints: Any = None


@dataclass(frozen=True, eq=False)
class Example:
    """One picture and its boxes, in the upright picture's pixels."""

    path: Path
    size: Size
    boxes: Boxes
    class_ids: NDArray[np.int64]
    crowd: NDArray[np.bool_]
    """A box around many objects, or a doubtful one: finding it is neither right nor wrong."""
    areas: NDArray[np.float32]
    """COCO sorts objects into small, medium and large by their outline's area, where it has one."""
    outlines: NDArray[np.object_] = field(repr=False)
    """For each box, None or COCO's `segmentation`. Only what scores masks checks it."""
    keypoints: NDArray[np.object_] = field(repr=False)
    """For each box, None or COCO's `keypoints`: x, y and a visibility for each point, in one list."""

    @classmethod
    def of(cls, path: Path, size: Size, labels: Sequence[Label]) -> "Example":
        def column(name: str, kind: Any) -> NDArray[Any]:
            return np.fromiter((getattr(label, name) for label in labels), kind, len(labels))

        return cls(
            path,
            size,
            np.array([label.box for label in labels], np.float32).reshape(-1, 4),
            column("class_id", np.int64),
            column("crowd", bool),
            column("area", np.float32),
            column("outline", object),
            column("keypoints", object),
        )

    def only(self, kept: NDArray[np.bool_]) -> "Example":
        parts: dict[str, Any] = {
            key: part[kept] for key, part in vars(self).items() if isinstance(part, np.ndarray)
        }
        return replace(self, **parts)


@dataclass(frozen=True)
class Dataset:
    names: tuple[str, ...]
    examples: tuple[Example, ...]

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """The same pictures, with only the boxes of these classes, numbered in this order."""
        new_ids = match_classes(self.names, names)

        def renumbered(example: Example) -> Example:
            class_ids = new_ids[example.class_ids]
            return replace(example, class_ids=class_ids).only(class_ids >= 0)

        return Dataset(tuple(names), tuple(map(renumbered, self.examples)))
