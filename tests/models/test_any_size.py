"""An export of one size, once opened, gives at another what the same network gives when exported open."""

import cv2
import numpy as np
import onnx
import onnxruntime as ort
import pytest

from rtyolo import Detector
from rtyolo.geometry import Size
from rtyolo.models.load import load_model
from rtyolo.models.probe import pictures
from rtyolo.models.runtime import Session


def test_it_matches_the_open_export(shared, tmp_path):
    # At 256, a grid's sides and its cells are as many as some layers' channels.
    original, options = load_model(shared / "models" / "yolo11n-pose.onnx"), ort.SessionOptions()
    model = onnx.load(original.path)
    for axis, length in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 256, 256), strict=True):
        axis.dim_value = length
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC  # It folds the shapes.
    options.optimized_model_filepath = str(tmp_path / "fixed.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    assert "Shape" not in {node.op_type for node in onnx.load(tmp_path / "fixed.onnx").graph.node}

    opened = load_model(tmp_path / "fixed.onnx")
    assert (opened.description.size, opened.description.size_step, opened.any_batch) == ((256, 256), 32, True)
    given = pictures(Size(192, 96), 2)
    ours, theirs = (Session("m", one.path, 1).run(given)[0] for one in (opened, original))
    assert np.allclose(ours, theirs, 1e-3, 1e-3)


def test_anchor_grids_follow_the_size(shared):
    pixels = cv2.resize(cv2.imread(str(min((shared / "coco" / "images").iterdir()))), (640, 384))
    with Detector(shared / "models" / "yolov5n_fp16.onnx", device="cpu") as square:
        best = square(pixels)[0]
        wide = Detector(square.model, device="cpu", size="640x384")(pixels)
    assert best.box in [pytest.approx(found.box, abs=4) for found in wide[:3]]
