"""Someone's ONNX export, probed and rewritten into a graph and description that either device can run."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from rtyolo.errors import ModelError
from rtyolo.geometry import Size
from rtyolo.models import plain
from rtyolo.models.cache import Converted
from rtyolo.models.description import METADATA_KEY, Description
from rtyolo.models.families import LARGEST_BATCH, Evidence, Reading, check_task, recognise
from rtyolo.models.graph import Graph
from rtyolo.models.runtime import Session
from rtyolo.settings.values import MAX_INPUT_SIDE

OPEN_SIDE = 640


def convert(name: str, path: Path, family: str | None, classes: int | None) -> Converted:
    """`classes` is how many names the user gave."""
    graph = Graph.read(path)
    check_task(name, graph.metadata)
    batch, height, width = _input_shape(name, graph)
    if METADATA_KEY in graph.metadata:
        description = Description.from_json(graph.metadata[METADATA_KEY])
        return Converted(graph.to_bytes(), description, not batch, graph.weight_files)
    if any(node.op_type.endswith("_TRT") for node in graph.nodes):
        raise ModelError(f"{name} needs a TensorRT plugin. Export it without NMS.")
    plain.name_axes(graph)
    plain.widen(graph)
    plain.dequantise(graph)
    probe = _Probe(name, graph, batch or 1, classes)
    try:
        evidence = probe.evidence(Size(width or OPEN_SIDE, height or OPEN_SIDE))
    except ModelError:
        if width or height or not (traced := _traced_size(graph.metadata)):
            raise
        evidence = probe.evidence(traced)
    reading = recognise(evidence, family)
    description = reading.describe(evidence)
    if not (width or height):
        description = replace(description, size_step=probe.size_step(reading))

    graph.outputs = [graph.outputs[reading.output]]
    if reading.transposed:
        turned = helper.make_tensor_value_info(
            graph.name("boxes"), TensorProto.FLOAT, [batch or None, None, None]
        )
        graph.nodes.append(
            helper.make_node("Transpose", [graph.outputs[0].name], [turned.name], perm=[0, 2, 1])
        )
        graph.outputs = [turned]
    opened = graph.copy()
    plain.open_batch(opened, batch)
    any_batch = not evidence.operators & {"NonMaxSuppression"} and _batches(name, opened, evidence, reading)
    if not any_batch and batch > 1:
        plain.repeat_picture(graph, batch)
    result = opened if any_batch else graph
    return Converted(result.to_bytes(), description, any_batch, graph.weight_files)


def _input_shape(name: str, graph: Graph) -> tuple[int, int, int]:
    """Batch, height and width, each 0 where it is open."""
    if len(graph.inputs) != 1:
        raise ModelError(f"{name} has {len(graph.inputs)} inputs; a YOLO has one, for pictures.")
    tensor = graph.inputs[0].type.tensor_type
    shape = [max(axis.dim_value, 0) for axis in tensor.shape.dim]
    is_float = tensor.elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
    if len(shape) != 4 or shape[1] not in (0, 3) or not is_float:
        found = f"{TensorProto.DataType.Name(tensor.elem_type)} [{', '.join(str(n or '?') for n in shape)}]"
        raise ModelError(f"{name} takes {found}, not FP32 or FP16 pictures of [batch, 3, height, width].")
    if shape[0] > LARGEST_BATCH or max(shape[2:]) > MAX_INPUT_SIDE:
        raise ModelError(
            f"{name} takes {shape}; the limit is {LARGEST_BATCH} pictures of {MAX_INPUT_SIDE} pixels a side."
        )
    return shape[0], shape[2], shape[3]


def _traced_size(metadata: Mapping[str, str]) -> Size | None:
    """The size that Ultralytics exported at. A graph whose axes were only renamed runs at no other."""
    if not (match := re.fullmatch(r"\[(\d{2,4}), (\d{2,4})\]", metadata.get("imgsz", ""))):
        return None
    size = Size(int(match[2]), int(match[1]))
    return size if max(size) <= MAX_INPUT_SIDE else None


class _Probe:
    def __init__(self, name: str, graph: Graph, batch: int, classes: int | None) -> None:
        body = {node.output[0] for node in graph.body()}
        tail = [node for node in graph.nodes if node.output[0] not in body]
        # An NMS-free head finds a score's class as its position modulo the number of classes.
        divisors = [graph.constants.get(node.input[1]) for node in tail if node.op_type == "Mod"]
        counts = [int(divisor.max()) for divisor in divisors if divisor is not None]
        operators = frozenset(node.op_type for node in tail)
        self._known = Evidence(name, Size(0, 0), [], graph.metadata, None, operators, [*counts, classes][0])
        self._session, self._batch = Session(name, graph.to_bytes()), batch

    def evidence(self, size: Size) -> Evidence:
        values = [np.asarray(value) for value in self._session.run(_pictures(size, self._batch))]
        return replace(self._known, size=size, shapes=[value.shape for value in values], values=values)

    def size_step(self, reading: Reading) -> int | None:
        """Some graphs declare an open size, yet have one size's grid written into them."""
        for step in (32, 64):
            with suppress(ModelError):
                found = recognise(self.evidence(Size(7 * step, 5 * step)), reading.family)
                if found == reading and step >= max(reading.strides, default=0):
                    return step
        return None


def _batches(name: str, graph: Graph, evidence: Evidence, reading: Reading) -> bool:
    """Whether each picture of a batch gets the result that it gets alone."""
    pictures = _pictures(evidence.size, 2)
    with suppress(ModelError, ValueError):
        session = Session(name, graph.to_bytes())
        (together,), (first,), (second,) = map(session.run, (pictures, pictures[:1], pictures[1:]))
        known = (evidence.values or [])[reading.output][:1]
        pairs = (
            (together, np.concatenate([first, second])),
            (first, known.mT if reading.transposed else known),
        )
        return all(a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-4) for a, b in pairs)
    return False


def _pictures(size: Size, batch: int) -> NDArray[np.float32]:
    """Blocks of colour. The first picture is the same for every batch size."""
    blocks = np.random.default_rng(0).random(
        (batch, 3, size.height // 16 + 1, size.width // 16 + 1), np.float32
    )
    return np.ascontiguousarray(blocks.repeat(16, 2).repeat(16, 3)[:, :, : size.height, : size.width])
