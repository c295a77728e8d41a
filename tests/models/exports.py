"""Tiny exports in each family's layout, which box a 32-pixel cell that is red.

A wrong colour order loses the box, a wrong scale changes its score, and a wrong placement moves it.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SCORE = 1 / (1 + np.exp(-2))
BOX = [128, 64, 192, 128]
"""Where `picture` is red: one cell of a 128x128 input, whether the picture is centred or at the top."""


def picture():
    pixels = np.zeros((128, 256, 3), np.uint8)
    pixels[64:128, 128:192, 2] = 255
    return pixels


class Builder:
    """`build.Add(a, 1.0)` adds a node, with any number or list as a constant, and names its output."""

    def __init__(self, dtype=np.float32):
        self.dtype, self.nodes, self.constants = dtype, [], []

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"{operator}{len(self.nodes)}.{index}" for index in range(outputs)]
            self.nodes.append(
                helper.make_node(operator, list(map(self._tensor, inputs)), names, **attributes)
            )
            return names if outputs > 1 else names[0]

        return add

    def _tensor(self, value):
        if isinstance(value, str):
            return value
        array = np.array(value)
        typed = array.astype(self.dtype) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(typed, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    @property
    def kind(self):
        return helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))

    def model(self, shape, outputs, metadata=None, opset=17):
        inputs = [helper.make_tensor_value_info("x", self.kind, shape)]
        declared = [helper.make_tensor_value_info(name, self.kind, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, declared, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
        helper.set_model_props(model, metadata or {})
        return model


def write_export(
    path, family, classes=3, batch=1, side=128, half=False, metadata=None, change=None, extra=None
):
    """The last class scores `SCORE`, and the others less. `change(build, output)` gives other outputs.

    `extra(build, xy, stride)` gives [batch, values, boxes] to go with each box.
    """
    build, count = Builder(np.float16 if half else np.float32), batch if isinstance(batch, int) else 0
    megvii, objectness = family.startswith("yolox"), family not in ("yolov8", "yolov10")
    width = 4 + objectness + classes
    redness = np.array([-8, 0, 8]) / 255 if megvii else np.array([8.0, 0, -8])
    bias = [0.5, 0.5, *[0.0 if megvii else 1.0] * 2, *[7.0] * objectness, *[-7.0] * (classes - 1), -6.0]
    levels = []
    for stride in (8, 16, 32):
        pooled = build.AveragePool("x", kernel_shape=[stride] * 2, strides=[stride] * 2)
        kernel = np.zeros((width, 3, 1, 1))
        kernel[-classes:, :, 0, 0] = redness * (stride == 32)
        ones = build.Add(build.Mul(build.ReduceMax(pooled, axes=[1]), 0.0), 1.0)
        grid = [build.CumSum(ones, axis, exclusive=1) for axis in (3, 2)]
        level = build.Concat(build.Conv(pooled, kernel, bias), *grid, build.Mul(ones, float(stride)), axis=1)
        levels += [build.Reshape(level, [count, width + 3, -1])] * (3 if family == "yolov5" else 1)
    table = build.Concat(*levels, axis=2)
    xy, wh, logits, cell, stride = build.Split(table, [2, 2, width - 4, 2, 1], axis=1, outputs=5)
    scores = build.Sigmoid(logits)
    if family != "yolox":
        xy, wh = build.Mul(build.Add(xy, cell), stride), build.Mul(build.Exp(wh) if megvii else wh, stride)
    more = [extra(build, xy, stride)] if extra else []
    if family == "yolov10":
        half = build.Div(wh, 2.0)
        box = (xy, wh) if extra is angle else (build.Sub(xy, half), build.Add(xy, half))
        output = _best(build, build.Concat(*box, axis=1), scores, more, classes, count)
    else:
        output = build.Concat(xy, wh, scores, *more, axis=1)
    if family != "yolov8":
        output = build.Transpose(output, perm=[0, 2, 1])
    outputs = change(build, output) if change else [output]
    onnx.save(build.model([batch, 3, side, side], outputs, metadata), path)
    return path


def _best(build, boxes, scores, more, classes, count):
    flat = build.Reshape(build.Transpose(scores, perm=[0, 2, 1]), [count, 1, -1])
    best, place = build.TopK(flat, [1], axis=2, outputs=2)

    def chosen(table):
        fields = build.Concat([1], build.Gather(build.Shape(table), [1]), [1], axis=0)
        return build.GatherElements(table, build.Tile(build.Div(place, classes), fields), axis=2)

    class_ids = build.Cast(build.Mod(place, classes), to=build.kind)
    return build.Concat(chosen(boxes), best, class_ids, *map(chosen, more), axis=1)


def angle(build, xy, stride):
    """A quarter of a right angle."""
    turn = build.Add(build.Mul(stride, 0.0), np.pi / 8)
    return build.Add(turn, build.Mul(build.Mul(build.Sin(turn), build.Cos(turn)), 0.0))


def keypoints(build, xy, stride, scored=True):
    """The cell's centre, and a point far above it."""
    score = [build.Div(stride, 64.0)] * scored
    return build.Concat(xy, *score, build.Sub(xy, [[0.0], [200.0]]), *score, axis=1)


def coefficients(build, xy, stride):
    return build.Concat(build.Mul(stride, 0.25), build.Neg(stride), axis=1)


def prototypes(build, output):
    """With `coefficients`, above 0 where the picture is over half red."""
    kernel = np.zeros((2, 3, 4, 4))
    kernel[0, 0] = 1 / 16
    return [output, build.Conv("x", kernel, [0, 0.125], strides=[4, 4])]
