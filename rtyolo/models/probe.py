"""Trial runs of a graph, on a made-up picture."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtyolo.geometry import Size
from rtyolo.models.description import Layout
from rtyolo.models.evidence import Evidence
from rtyolo.models.graph import Graph
from rtyolo.models.runtime import Session


class Probe:
    """The graph as it is now. With `tensors`, a run gives those in place of its outputs."""

    def __init__(
        self, name: str, graph: Graph, tensors: Sequence[str] = (), classes: int | None = None
    ) -> None:
        if tensors:
            graph = graph.copy()
            graph.give(*tensors)
        operators = frozenset(node.op_type for node in graph.tail())
        counted = _classes(graph)
        self._known = Evidence(
            name, Size(0, 0), [], graph.metadata, None, operators, counted or classes, bool(counted)
        )
        self._batch = graph.input_shape[0] or 1
        self.run = Session(name, graph.to_bytes(), trial=True).run

    def values(self, size: Size) -> list[NDArray[Any]]:
        return [np.asarray(value) for value in self.run(pictures(size, self._batch))]

    def evidence(self, size: Size) -> Evidence:
        values = self.values(size)
        return replace(self._known, size=size, shapes=[value.shape for value in values], values=values)


def pictures(size: Size, batch: int) -> NDArray[np.float32]:
    """Blocks of colour, from 0 to 1. The first picture is the same for every batch size."""
    shape = batch, 3, size.height // 16 + 1, size.width // 16 + 1
    blocks = np.random.default_rng(0).random(shape, np.float32)
    return np.ascontiguousarray(blocks.repeat(16, 2).repeat(16, 3)[:, :, : size.height, : size.width])


def alike(these: Sequence[NDArray[Any]], those: Sequence[NDArray[Any]], layout: Layout) -> bool:
    """Whether two runs' outputs are the same but for rounding, which can reorder final boxes."""
    if [value.shape for value in these] != [value.shape for value in those]:
        return False
    for ours, theirs in zip(these[0], those[0], strict=True):
        ours, theirs = (rows.T if layout is Layout.YOLOV8 else rows for rows in (ours, theirs))
        margin = 1e-4 + 1e-2 * np.abs(theirs).max(axis=0)
        close = (np.abs(ours - theirs) <= margin).all(axis=1)
        if layout is Layout.FINAL:
            moved = [(np.abs(theirs - row) <= margin).all(axis=1).any() for row in ours[~close][:1000]]
            close[:] = close.sum() + sum(moved) >= 0.9 * len(close)
        if not close.all():
            return False
    return all(
        np.allclose(a, b, 0, 1e-2 * np.abs(b).max()) for a, b in zip(these[1:], those[1:], strict=True)
    )


def _classes(graph: Graph) -> int | None:
    """An NMS-free head takes the best of all scores, and divides their places by the number of classes."""
    tail = graph.tail()
    places = {node.output[1] for node in tail if node.op_type == "TopK"}
    places |= {node.output[0] for node in tail if node.op_type == "Cast" and node.input[0] in places}
    divisions = [
        node for node in tail if node.op_type == "Mod" or (node.op_type == "Div" and node.input[0] in places)
    ]
    divisors = [graph.constants[node.input[1]] for node in divisions if node.input[1] in graph.constants]
    return int(divisors[-1].max()) if divisors else None
