"""What each anchor of each cell should learn: the inverse of the decoder, in NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtyolo.geometry import Boxes, Size, iou
from rtyolo.models.description import Head
from rtyolo.train.anchors import shape_iou

IGNORE_IOU = 0.7
"""A prediction that overlaps a label more than this isn't taught that it is background."""

IGNORE_VAGUE_IOU = 0.4
"""Nor is one that overlaps a doubtful box this much. The rest of a crowd is, or boxes would fill it."""


class Targets(NamedTuple):
    """One head's responsible anchors in one picture. No place appears twice."""

    places: NDArray[np.int64]
    """[n, 3] as anchor, row, column."""
    values: NDArray[np.float32]
    """[n, 4]: the centre from its cell's corner, in cells, then the log of the size over the anchor's."""
    weights: NDArray[np.float32]
    """2 - w * h, as shares of the input, so that small boxes count more."""
    labels: NDArray[np.int64]
    """Which of the given boxes each one learns."""


def encode(boxes: Boxes, network: Size, heads: Sequence[Head], anchor_iou: float = 1.0) -> list[Targets]:
    """Give each box, in network pixels, to its best anchor and to every anchor above `anchor_iou`."""
    anchors = np.array([anchor for head in heads for anchor in head.anchors], np.float32)
    fit = shape_iou(boxes[:, 2:] - boxes[:, :2], anchors)
    claim = np.where(fit > anchor_iou, fit, 0)
    claim[np.arange(len(boxes)), fit.argmax(axis=1)] = 1 + fit.max(axis=1)
    claims = np.split(claim, np.cumsum([len(head.anchors) for head in heads])[:-1], axis=1)
    return [_encode_head(boxes, network, head, claim) for head, claim in zip(heads, claims, strict=True)]


def _encode_head(boxes: Boxes, network: Size, head: Head, claim: NDArray[np.float32]) -> Targets:
    grid = np.array(network) // head.stride
    label, anchor = np.nonzero(claim)
    centres = (boxes[:, :2] + boxes[:, 2:]) / (2 * head.stride)
    own = np.clip(centres.astype(np.int64), 0, grid - 1)[label]

    # With scale_x_y above 1 a cell reaches past its edges, so the neighbours that reach the centre learn too.
    steps = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
    cells = own[:, None] + steps
    reaches = np.abs(centres[label, None] - cells - 0.5) < head.scale_x_y / 2
    usable = (reaches & (cells >= 0) & (cells < grid)).all(axis=2)
    usable[:, 0] = True
    pair, step = np.nonzero(usable)
    label, anchor, cell = label[pair], anchor[pair], cells[pair, step]

    # Where boxes want the same place, the one centred in that cell wins, and then the stronger claim.
    order = np.lexsort((-claim[label, anchor], step > 0))
    place = (anchor * grid[1] + cell[:, 1]) * grid[0] + cell[:, 0]
    kept = order[np.unique(place[order], return_index=True)[1]]
    label, anchor, cell = label[kept], anchor[kept], cell[kept]

    shapes = (boxes[:, 2:] - boxes[:, :2])[label]
    values = np.hstack([centres[label] - cell, np.log(shapes / np.array(head.anchors)[anchor])])
    weights = 2 - shapes.prod(axis=1) / (network.width * network.height)
    places = np.column_stack([anchor, cell[:, 1], cell[:, 0]])
    return Targets(places, values.astype(np.float32), weights.astype(np.float32), label)


def ignored(predicted: Boxes, boxes: Boxes, crowds: Boxes) -> NDArray[np.bool_]:
    """Which predictions are too nearly right to be taught as background."""
    near = iou(boxes, predicted).max(axis=0, initial=0) > IGNORE_IOU
    return near | (iou(crowds, predicted).max(axis=0, initial=0) > IGNORE_VAGUE_IOU)
