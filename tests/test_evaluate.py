import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from harness.toy import block, scene
from rtyolo.datasets.dataset import Dataset, Example, Label
from rtyolo.datasets.evaluate import evaluate
from rtyolo.detections import Detections
from rtyolo.errors import SourceError
from rtyolo.geometry import Size
from rtyolo.masks import Mask

X1, Y1, X2, Y2 = block(320, 320).tolist()
RIGHT, ELSEWHERE = [X1, Y1, X2 - X1, Y2 - Y1], [200, 10, 100, 100]


@pytest.fixture
def run(command, toy, tmp_path):
    """Evaluates the toy model on one picture for each label."""

    def run(labels, *flags, names=("block",)):
        for index in range(len(labels)):
            cv2.imwrite(tmp_path / f"{index}.png", scene(320, 320))
        document = {
            "categories": [{"id": 10 + index, "name": name} for index, name in enumerate(names)],
            "images": [{"id": f"p{index}", "file_name": f"{index}.png"} for index in range(len(labels))],
            "annotations": [
                {"image_id": f"p{index}", "category_id": 10} | label for index, label in enumerate(labels)
            ],
        }
        (tmp_path / "labels.json").write_text(json.dumps(document))
        status, out, err = command("eval", tmp_path / "labels.json", tmp_path, "-m", toy, *flags)
        return json.loads(out) if "--json" in flags else (status, out, err)

    return run


def test_a_perfect_detector_scores_one(run):
    status, out, _ = run([{"bbox": RIGHT}] * 2, "--per-class")
    assert status == 0 and "pictures 2, boxes 2, classes 1" in out
    assert "block       2  1.000  1.000" in out and "AP 1.000   AP50 1.000   AP75 1.000" in out


def test_a_loose_box_counts_only_at_the_overlaps_it_reaches(run):
    found = run([{"bbox": [X1, Y1, X2 - X1, (Y2 - Y1) * 0.72]}], "--json")
    assert (found["ap"], found["ap50"], found["ap75"]) == pytest.approx((0.5, 1, 0))


def test_half_the_objects_found_is_51_of_the_101_recall_points(run):
    assert run([{"bbox": RIGHT}, {"bbox": ELSEWHERE}], "--json")["ap50"] == pytest.approx(51 / 101)


def test_a_box_in_a_crowd_is_neither_right_nor_wrong(run):
    found = run([{"bbox": [0, 0, 320, 320], "iscrowd": 1}, {"bbox": RIGHT}], "--json")
    assert found["classes"] == {"block": {"boxes": 1, "ap": pytest.approx(1), "ap50": pytest.approx(1)}}


def test_sizes_follow_the_labelled_area(run):
    found = run([{"bbox": RIGHT, "area": 2000}], "--json")
    assert (found["ap_small"], found["ap_medium"], found["ap_large"]) == (None, pytest.approx(1), None)


def test_finding_nothing_scores_zero(run):
    assert run([{"bbox": RIGHT}], "--json", "--conf", 0.95)["ap50"] == 0


def test_classes_are_matched_by_name_and_the_rest_left_out(run):
    labels = [{"bbox": RIGHT, "category_id": 11}, {"bbox": ELSEWHERE}]
    found = run(labels, "--json", names=("yak", "Block"))
    assert found["ap50"] == pytest.approx(1)
    assert list(found["classes"]) == ["Block"] and found["left_out"] == ["yak"]


def test_no_shared_class_is_a_wrong_call(run):
    status, out, err = run([{"bbox": RIGHT}], names=("yak",))
    assert (status, out) == (2, "")
    assert err == "error: no class is shared: the model looks for block, other; the labels have yak.\n"


def test_a_darknet_model_scores_as_it_does_in_opencv_and_pycocotools(command, shared):
    coco, model = shared / "coco", shared / "models" / "yolo-fastest-1.1.cfg"
    _, out, _ = command("eval", coco / "annotations.json", coco / "images", "-m", model, "--json")
    found = json.loads(out)
    assert (found["ap"], found["ap50"]) == pytest.approx((0.091, 0.222), abs=0.005)


@pytest.fixture
def yolo_set(tmp_path):
    """The toy model's box is labelled right in `valid` and wrong in `train`."""
    for split, (x, y, width, height) in {"train": ELSEWHERE, "valid": RIGHT}.items():
        for kind in ("images", "labels"):
            (tmp_path / "set" / split / kind).mkdir(parents=True)
        cv2.imwrite(tmp_path / "set" / split / "images" / "a.png", scene(320, 320))
        shares = (value / 320 for value in (x + width / 2, y + height / 2, width, height))
        (tmp_path / "set" / split / "labels" / "a.txt").write_text("0 " + " ".join(map(str, shares)))
    return tmp_path / "set"


@pytest.mark.parametrize("config", [None, "train: ../train/images\nval: ../valid/images\nnames: [block]"])
def test_a_yolo_set_is_scored_on_its_held_out_pictures(command, toy, yolo_set, config):
    if config:
        (yolo_set / "data.yaml").write_text(config)
    for flags, ap50 in (([], 1), (["--split", "train"], 0)):
        found = json.loads(command("eval", yolo_set, "-m", toy, "--json", *flags)[1])
        assert (found["pictures"], found["ap50"]) == (1, pytest.approx(ap50))


class Canned:
    """A detector that finds the same in every picture."""

    names, box_options = ("block",), None

    def __init__(self, **shapes):
        box = np.array([[10, 10, 50, 50]], np.float32)
        self.found = Detections(box, np.ones(1, np.float32), np.zeros(1, np.int32), self.names, **shapes)

    def thresholds(self, options):
        return SimpleNamespace(classes=None)

    def __call__(self, pictures):
        return [self.found] * len(pictures)


def scored(detector, tmp_path, **shapes):
    cv2.imwrite(tmp_path / "a.png", scene(64, 64))
    example = Example.of(tmp_path / "a.png", Size(64, 64), [Label((10, 10, 50, 50), 0, 1000, **shapes)])
    return evaluate(detector, Dataset(("block",), (example,)))


def test_masks_are_scored_by_their_own_overlap(tmp_path):
    masks = np.empty(1, object)
    masks[0] = Mask.from_pixels(np.ones((29, 40), bool), 10, 10, Size(64, 64))
    found = scored(Canned(masks=masks), tmp_path, outline=[[10, 10, 50, 10, 50, 50, 10, 50]])
    assert (found.ap, found.masks.ap, found.masks.ap75) == pytest.approx((1, 0.5, 0))
    assert scored(Canned(masks=masks), tmp_path).masks is None
    for bad in ([[1, 2, 3]], [[0, 0, 1e12, 0, 5, 5]], {"size": [64, 64], "counts": [5, 5]}, "text"):
        with pytest.raises(SourceError, match=r"labels of .*a\.png can't be scored"):
            scored(Canned(masks=masks), tmp_path, outline=bad)


def test_keypoints_are_scored_by_their_distance_where_they_are_labelled(tmp_path):
    detector = Canned(keypoints=np.array([[[20, 20, 1], [30, 30, 1]]], np.float32))
    assert scored(detector, tmp_path, keypoints=[20, 20, 2, 0, 0, 0]).keypoints.ap == pytest.approx(1)
    # exp(-25^2 / (2 * 1000)) is 0.73, which passes five of the ten thresholds.
    assert scored(detector, tmp_path, keypoints=[45, 20, 2, 0, 0, 0]).keypoints.ap == pytest.approx(0.5)
    assert scored(detector, tmp_path).keypoints is None
    with pytest.raises(SourceError, match="1 keypoints, and the model has 2"):
        scored(detector, tmp_path, keypoints=[20, 20, 2])
