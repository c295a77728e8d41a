"""An export with NMS inside, which TensorRT for RTX can't build, cut back to the boxes that its NMS reads."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtyolo.errors import ModelError
from rtyolo.geometry import Size
from rtyolo.models.evidence import grids
from rtyolo.models.graph import Graph, reads
from rtyolo.models.probe import Probe

_NMS = ("NonMaxSuppression", "NonZero")
"""Ultralytics writes NMS for rotated boxes out in plain operators."""


def cut_before_nms(name: str, graph: Graph, size: Size) -> None:
    """Leaves the graph alone if it has no NMS, or no table of every box ahead of it."""
    tail = graph.tail()
    if not any(node.op_type in _NMS or node.op_type.endswith("_TRT") for node in tail):
        return
    after: set[str] = set()
    for node in tail:
        if (
            node.op_type in (*_NMS, "TopK")
            or node.op_type.endswith("_TRT")
            or after.intersection(reads(node))
        ):
            after.update(node.output)
    joined = [node.output[0] for node in tail if node.op_type == "Concat" and node.output[0] not in after]
    with suppress(ModelError):
        values = Probe(name, graph, joined).values(size) if joined else []
        tables = {
            tensor: (value[0].T if axis == 1 else value[0], axis)
            for tensor, value in zip(joined, values, strict=True)
            for axis in (2, 1)
            if value.ndim == 3 and value.shape[axis] > 4 and grids(value.shape[3 - axis], size)
        }
        if tables:
            *_, (last, _) = tables.values()  # A batch may be padded after the head has made its table.
            table = next(tensor for tensor, (rows, _) in tables.items() if rows.shape == last.shape)
            others = [output.name for output in graph.outputs if output.name not in {*after, table}]
            graph.give(_with_centres(graph, table, *tables[table]), *others)


def _with_centres(graph: Graph, table: str, rows: NDArray[Any], axis: int) -> str:
    """Made for NMS, the head may give corners. The second then lies beyond the first, or follows it."""
    first, second = (pair - pair.mean(axis=0) for pair in (rows[:, :2], rows[:, 2:4]))
    beyond = (rows[:, 2:4] >= rows[:, :2]).all() and rows[:, 2].min() < rows[:, 0].max() / 2
    if not beyond and (first * second).sum() < np.square(first).sum() / 2:
        return table
    fields = [0, 1], [2, 3], np.arange(4, rows.shape[1])
    low, high, rest = (graph.add("Gather", table, np.array(some), axis=axis) for some in fields)
    centres = graph.add("Mul", graph.add("Add", low, high), np.array(0.5, np.float32))
    return graph.add("Concat", centres, graph.add("Sub", high, low), rest, axis=axis)
