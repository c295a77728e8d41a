"""Masks, keypoints, rotated boxes and NMS inside the graph, in exports that carry no metadata."""

from functools import partial

import numpy as np
import pytest

from rtyolo import Detector
from rtyolo.detect.cpu.decode import Candidates
from rtyolo.detect.cpu.nms import rotated_nms
from rtyolo.geometry import rotated_overlap
from rtyolo.models.graph import Graph
from tests.models.exports import BOX, angle, coefficients, keypoints, picture, prototypes, write_export

each_layout = pytest.mark.parametrize("family", ["yolov5", "yolov8", "yolov10"])


def detect(path, pixels=None):
    detector = Detector(path, device="cpu")
    found, nothing = detector(picture() if pixels is None else pixels), detector(picture() * 0)
    assert found.class_ids.tolist() == [2] and len(detector.names) == 3 and not nothing
    for field in "masks", "keypoints", "corners":
        assert (getattr(found, field) is None) == (getattr(nothing, field) is None)
    return found


@each_layout
def test_a_mask_is_the_objects_own_pixels_within_its_box(tmp_path, family):
    pixels = picture()
    pixels[:64, :64, 2] = 140  # Red enough for the mask, but outside the box.
    pixels[64:72, 128:192] = 0
    path = write_export(tmp_path / "m.onnx", family, extra=coefficients, change=prototypes)
    (mask,) = detect(path, pixels).masks
    assert mask.logits.size <= 10 * 10
    assert np.array_equal(np.asarray(mask)[:, 136:184], pixels[:, 136:184, 2] == 255)
    assert (np.asarray(mask) ^ (pixels[..., 2] == 255)).sum() <= 24  # Its corners are rounded.


@each_layout
@pytest.mark.parametrize("scored", [True, False])
def test_keypoints_are_in_the_pictures_pixels(tmp_path, family, scored):
    found = detect(write_export(tmp_path / "m.onnx", family, extra=partial(keypoints, scored=scored)))
    score = 0.5 if scored else 1
    assert found.keypoints.tolist() == [[[160, 96, score], [160, 0, score]]]


@pytest.mark.parametrize("family", ["yolov8", "yolov10"])
def test_a_rotated_box_has_corners_and_an_upright_box_round_them(tmp_path, family):
    found = detect(write_export(tmp_path / "m.onnx", family, extra=angle))
    turned = 160 + 96j + 32 * np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j]) * np.exp(1j * np.pi / 8)
    assert found.corners[0] == pytest.approx(np.column_stack([turned.real, turned.imag]), abs=0.01)
    assert found.boxes[0] == pytest.approx([118.19, 54.19, 201.81, 128], abs=0.01)


def test_rotated_boxes_overlap_as_in_ultralytics():
    rows = np.float32([[0, 40, 100, 60, 0.8], [0, 40, 100, 60, -0.8], [5, 45, 105, 65, 0.7], [9, 9, 9, 9, 0]])
    assert rotated_overlap(rows[:1], rows)[0] == pytest.approx([0.9995, 0.2156, 0.8129, 0], abs=0.0005)


def test_a_rotated_box_goes_under_any_better_one_of_its_class():
    boxes = np.float32([[x, 0, x + 100, 100] for x in (0, 30, 60, 0, *range(1000, 301_000, 1000), 30)])
    class_ids, scores = np.int32([0, 0, 0, 1, *[0] * 301]), np.linspace(1, 0.5, 305, dtype="f")
    candidates = Candidates(boxes, scores, class_ids, np.zeros((305, 1), "f"))
    assert rotated_nms(candidates, 0.6, 999).tolist() == [0, *range(3, 304)]
    assert rotated_nms(candidates, 0.6, 2).tolist() == [0, 3]


def corners_then_nms(build, output):
    xy, wh, scores = build.Split(output, [2, 2, 3], axis=1, outputs=3)
    half = build.Div(wh, 2.0)
    table = build.Concat(build.Sub(xy, half), build.Add(xy, half), scores, axis=1)
    boxes, scores = build.Split(table, [4, 3], axis=1, outputs=2)
    kept = build.NonMaxSuppression(build.Transpose(boxes, perm=[0, 2, 1]), scores, [9])
    return [build.Cast(kept, to=build.kind)]


@pytest.mark.parametrize("change", [corners_then_nms, lambda build, out: [build.EfficientNMS_TRT(out)]])
def test_a_graph_is_cut_before_its_nms(tmp_path, change):
    detector = Detector(write_export(tmp_path / "m.onnx", "yolov8", change=change), device="cpu")
    assert detector(picture()).boxes.tolist() == [BOX] and detector.model.any_batch
    assert "NonMaxSuppression" not in {node.op_type for node in Graph.read(detector.model.path).nodes}
