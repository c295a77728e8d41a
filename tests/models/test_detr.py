"""Each DETR family's conventions, in graphs whose one box scores by the picture's mean red."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from rtyolo import Detector, ModelError
from tests.models.exports import Builder

RED = 0.8
PLAIN, NORMALISED = (1 / (1 + np.exp(-red)) for red in (RED, (RED - 0.485) / 0.229))
QUERIES = 100
PETS = '{"class_id_to_name": {"1": "cat", "2": "dog"}, "backend": null}'


def write_detr(path, kind, classes=3, patch=4, wanted=2, metadata=None):
    """The first query is the picture's lower right quarter, of class `wanted`."""
    build = Builder()
    kernel = np.zeros((1, 3, patch, patch))
    kernel[0, 0] = 1 / patch**2
    red = build.Reshape(build.GlobalAveragePool(build.Conv("x", kernel, strides=[patch] * 2)), [0, 1, 1])
    chosen, centres = np.zeros((QUERIES, classes)), np.tile([0.75, 0.75, 0.5, 0.5], (QUERIES, 1))
    chosen[0, wanted] = 1
    logits = build.Add(build.Mul(red, chosen), (chosen - 1) * 9)
    boxes, scores = build.Add(build.Mul(red, 0.0), centres), build.Sigmoid(logits)
    best, places = build.TopK(build.Reshape(scores, [0, -1]), [QUERIES], outputs=2)
    labels = build.Sub(places, build.Mul(build.Div(places, classes), classes))
    columns = (build.Unsqueeze(build.Cast(column, to=build.kind), [2]) for column in (best, labels))
    sides = build.Cast(build.Unsqueeze(build.Tile("sizes", [1, 2]), [1]), to=build.kind)
    corners = build.Mul(build.Add(build.Mul(boxes, 0.0), [0.5, 0.5, 1, 1]), sides)
    outputs = {
        "authors": {"labels": labels, "boxes": corners, "scores": best},
        "ultralytics": {"output0": build.Concat(boxes, *columns, axis=2)},
        "ultralytics, older": {"output0": build.Concat(boxes, scores, axis=2)},
        "roboflow": {"dets": boxes, "labels": logits},
        "roboflow, with masks": {"dets": boxes, "labels": logits, "masks": build.Relu("x")},
    }[kind]
    build.nodes += [helper.make_node("Identity", [tensor], [name]) for name, tensor in outputs.items()]
    model = build.model(["n", 3, 64, 96], list(outputs), metadata)
    if kind == "authors":
        model.graph.input.append(helper.make_tensor_value_info("sizes", TensorProto.INT64, ["n", 2]))
        model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("options", "family", "score", "label"),
    [
        ({"kind": "authors"}, None, PLAIN, "class2"),
        ({"kind": "authors", "classes": 80}, "D-FINE", PLAIN, "car"),
        ({"kind": "authors", "patch": 16}, None, NORMALISED, "class2"),
        ({"kind": "authors", "patch": 16}, "rtdetr", PLAIN, "class2"),
        ({"kind": "ultralytics"}, None, PLAIN, "class2"),
        ({"kind": "ultralytics, older"}, None, PLAIN, "class2"),
        ({"kind": "ultralytics, older", "classes": 2, "wanted": 1}, None, PLAIN, "class1"),
        ({"kind": "roboflow"}, None, NORMALISED, "class2"),
        ({"kind": "roboflow", "classes": 91, "wanted": 13}, None, NORMALISED, "stop sign"),
        ({"kind": "roboflow", "classes": 4, "metadata": {"rfdetr_inference": PETS}}, None, NORMALISED, "dog"),
    ],
)
def test_the_box_is_in_the_stretched_pictures_pixels(tmp_path, options, family, score, label):
    detector = Detector(write_detr(tmp_path / "m.onnx", **options), device="cpu", family=family)
    (found,) = detector(np.full((400, 100, 3), (0, 0, RED * 255), np.uint8))
    assert found.box == pytest.approx([50, 200, 100, 400], abs=0.01)
    assert (found.score, found.label) == (pytest.approx(score, abs=0.001), label)
    assert detector.model.any_batch


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"is an RF-DETR segmentation .*export\(\)"):
        Detector(write_detr(tmp_path / "m.onnx", "roboflow, with masks"), device="cpu")
    with pytest.raises(
        ModelError, match=r"is a D-FINE checkpoint.*export_onnx\.py -c CONFIG\.yml -r dfine_s"
    ):
        Detector("dfine_s.pth", device="cpu")
    with pytest.raises(ModelError, match=r"for another runtime.*yolo export"):
        Detector("best_openvino_model/", device="cpu")
