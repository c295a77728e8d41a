"""An export of one size, once opened, gives at another what the same network gives when exported open."""

import cv2
import numpy as np
import onnx
import pytest

from harness.networks import write_default_export
from rtyolo import Detector
from rtyolo.geometry import Size
from rtyolo.models.load import load_model
from rtyolo.models.probe import pictures
from rtyolo.models.runtime import Session


def test_it_matches_the_open_export(shared, tmp_path):
    # At 256, a grid's sides and its cells are as many as some layers' channels.
    original = load_model(source := shared / "models" / "yolo11n-pose.onnx")
    write_default_export(tmp_path / "fixed.onnx", source, 256)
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
