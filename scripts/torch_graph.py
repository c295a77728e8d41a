"""Runs a YOLO's ONNX graph on PyTorch, with every tensor in the type that the graph gives it.

ONNX Runtime's CPU computes FP16 graphs in FP32, which hides overflow and rounding; this doesn't.
On a GPU it stands in for TensorRT.

    outputs = TorchGraph("model.onnx")(torch.zeros(1, 3, 416, 416))
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional

TYPES = {
    1: torch.float32,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
}


class TorchGraph:
    def __init__(self, path: str | Path, device: str = "cpu") -> None:
        graph = onnx.load(path).graph
        self._device = device
        self._constants = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
        self._moved: dict[str, Tensor] = {}
        self._input = next(value.name for value in graph.input if value.name not in self._constants)
        self._outputs = [value.name for value in graph.output]
        self._nodes = []
        for node in graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            if node.op_type == "Constant":
                self._constants[node.output[0]] = _tensor(attributes["value"])
            elif node.op_type in OPERATORS:
                if node.op_type == "Split":
                    attributes["num_outputs"] = len(node.output)
                self._nodes.append((node.op_type, list(node.input), list(node.output), attributes))
            else:
                raise NotImplementedError(
                    f"{Path(path).name} uses {node.op_type}, which has no PyTorch form here"
                )

    @torch.no_grad()
    def __call__(self, pictures: Tensor) -> list[Tensor]:
        values = {self._input: pictures}
        for operator, inputs, outputs, attributes in self._nodes:
            data = DATA_INPUTS.get(operator, len(inputs))
            arguments = [self._value(values, name, index < data) for index, name in enumerate(inputs)]
            result = OPERATORS[operator](*arguments, **attributes)
            values.update(zip(outputs, [result] if isinstance(result, Tensor) else result, strict=True))
        return [values[name] for name in self._outputs]

    def _value(self, values: dict[str, Tensor], name: str, is_data: bool) -> Any:
        """Data goes to the device, once. Shapes and axes become lists, so a run never waits for the GPU."""
        if not name:
            return None
        if not is_data:
            return (values[name] if name in values else self._constants[name]).tolist()
        if name in values:
            return values[name].to(self._device)
        if name not in self._moved:
            self._moved[name] = self._constants[name].to(self._device)
        return self._moved[name]


def _tensor(proto: onnx.TensorProto) -> Tensor:
    return torch.from_numpy(numpy_helper.to_array(proto).copy())


def _padded(x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    """ONNX lists every axis's start, then every end; PyTorch wants pairs from the last axis back."""
    axes = len(pads) // 2
    pairs = [side for axis in reversed(range(axes)) for side in (pads[axis], pads[axes + axis])]
    return functional.pad(x, pairs, value=value) if any(pairs) else x


def _window_pads(x, kernel, strides, pads, auto_pad):
    if auto_pad in (b"NOTSET", b"VALID"):
        return list(pads)
    totals = [max((-n % s) + k - s, 0) for n, k, s in zip(x.shape[2:], kernel, strides, strict=True)]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto_pad == b"SAME_UPPER" else more + less


def _conv(x, weight, bias=None, *, strides=(1, 1), pads=(0, 0, 0, 0), auto_pad=b"NOTSET", **rest):
    pads = _window_pads(x, weight.shape[2:], strides, pads, auto_pad)
    if pads[:2] != pads[2:]:
        x, pads = _padded(x, pads), [0, 0]
    return functional.conv2d(
        x, weight, bias, strides, pads[:2], rest.get("dilations", 1), rest.get("group", 1)
    )


def _max_pool(x, *, kernel_shape, strides=(1, 1), pads=(0, 0, 0, 0), auto_pad=b"NOTSET", ceil_mode=0, **_):
    x = _padded(x, _window_pads(x, kernel_shape, strides, pads, auto_pad), -torch.inf)
    return functional.max_pool2d(x, kernel_shape, strides, ceil_mode=bool(ceil_mode))


def _resize(x, _roi=None, scales=None, sizes=None, *, mode=b"nearest", **_):
    if mode not in (b"nearest", b"linear"):
        raise NotImplementedError(f"Resize in {mode.decode()} mode")
    size = sizes[2:] if sizes else [int(n * scale) for n, scale in zip(x.shape[2:], scales[2:], strict=True)]
    return functional.interpolate(x, size, mode="nearest" if mode == b"nearest" else "bilinear")


def _slice(x, starts, ends, axes=None, steps=None):
    index = [slice(None)] * x.ndim
    for n, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[n], min(ends[n], x.shape[axis]), steps[n] if steps else 1)
    return x[tuple(index)]


def _split(x, sizes=None, *, axis=0, split=None, num_outputs):
    return x.split(sizes or split, axis) if sizes or split else x.chunk(num_outputs, axis)


def _unsqueeze(x, where=None, *, axes=None):
    rank = x.ndim + len(where or axes)
    for axis in sorted(axis % rank for axis in where or axes):
        x = x.unsqueeze(axis)
    return x


def _reshape(x, shape, allowzero=0):
    return x.reshape([x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)])


def _average_pool(x, *, kernel_shape, strides=(1, 1), pads=(0, 0), ceil_mode=0, count_include_pad=0, **_):
    return functional.avg_pool2d(x, kernel_shape, strides, pads[:2], bool(ceil_mode), bool(count_include_pad))


def _conv_transpose(x, weight, bias=None, *, strides=(1, 1), pads=(0, 0), group=1, **_):
    return functional.conv_transpose2d(x, weight, bias, strides, pads[:2], groups=group)


def _reduce(function):
    return lambda x, over=None, axes=None, keepdims=1, **_: function(x, over or axes, bool(keepdims))


def _batch_norm(x, scale, bias, mean, variance, epsilon=1e-5, **_):
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, to, **_: x.to(TYPES[to]),
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda *xs, axis: torch.cat(xs, axis),
    "ConstantOfShape": lambda shape, value: _tensor(value).reshape(()).expand(shape),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Cos": torch.cos,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Floor": torch.floor,
    "Gather": lambda x, index, axis=0: x[(slice(None),) * (axis % x.ndim) + (index,)],
    "GatherElements": lambda x, index, axis=0: x.gather(axis, index),
    "Gemm": lambda x, w, bias, transB=0, **_: x @ (w.T if transB else w) + bias,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "GridSample": lambda x, grid, align_corners=0, **_: functional.grid_sample(
        x, grid, align_corners=bool(align_corners)
    ),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Log": torch.log,
    "MatMul": torch.matmul,
    "MaxPool": _max_pool,
    "Mish": functional.mish,
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else a % b,
    "Mul": torch.mul,
    "Pad": lambda x, pads, value=None, mode=b"constant": _padded(x, pads, value or 0),
    "Pow": lambda a, b: torch.pow(a, b).to(a.dtype),
    "Range": torch.arange,
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _reduce(torch.mean),
    "ReduceSum": _reduce(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Sin": torch.sin,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, where=None, axes=None: x.squeeze(where or axes) if where or axes else x.squeeze(),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Tile": torch.tile,
    "TopK": lambda x, k, axis=-1, largest=1, **_: x.topk(k[0], axis, bool(largest)),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}

DATA_INPUTS = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    [
        "Clip",
        "Expand",
        "Pad",
        "ReduceMax",
        "ReduceMean",
        "ReduceSum",
        "Reshape",
        "Resize",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "TopK",
        "Unsqueeze",
    ],
    1,
)
"""How many of an operator's inputs are data, where the others are shapes, axes or limits."""
