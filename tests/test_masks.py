import pickle

import cv2
import numpy as np
from faster_coco_eval.core import mask as coco

from rtyolo.detections import Detections
from rtyolo.geometry import Size
from rtyolo.masks import Mask


def test_run_lengths_are_cocos_own():
    random = np.random.default_rng(0)
    for _ in range(300):
        width, height = random.choice([1, 2, 7, 40, 1100], 2).tolist()
        part = random.random(random.integers(1, 50, 2)) < random.choice([0, 0.1, 0.9, 1])
        mask = Mask.from_pixels(part, *random.integers(-9, 30, 2).tolist(), Size(width, height))
        expected = coco.encode(np.asfortranarray(np.asarray(mask, np.uint8)))
        assert mask.to_coco() == {"size": [height, width], "counts": expected["counts"].decode()}


def test_pixels_are_the_logits_enlarged_and_cut_to_the_box():
    logits = np.random.default_rng(0).normal(size=(6, 9)).astype(np.float32)
    expected = np.zeros((70, 100), bool)
    expected[12:55, 20:90] = (cv2.resize(logits, (81, 48)) > 0)[2:45, 10:80]
    mask = Mask(logits, (10, 10, 91, 58), (20, 12, 90, 55), Size(100, 70))
    assert np.array_equal(np.asarray(mask), expected)
    assert np.array_equal(np.asarray(mask.moved(-30, 0))[:, :70], expected[:, 30:])
    assert np.array_equal(np.asarray(Mask.from_pixels(expected)), expected)


def test_shapes_follow_their_boxes_into_rows():
    masks = np.fromiter((Mask.from_pixels(np.eye(3) == value) for value in (0, 1)), object)
    found = Detections(
        np.zeros((2, 4), np.float32),
        np.float32([0.9, 0.3]),
        np.int32([0, 0]),
        ("a",),
        masks=masks,
        keypoints=np.float32([[[0, 0, 0]], [[1.234, 5.678, 0.98765]]]),
        corners=np.arange(16, dtype=np.float32).reshape(2, 4, 2) + 0.1,
    )
    weak = pickle.loads(pickle.dumps(found[found.scores < 0.5]))
    assert np.array_equal(np.stack(weak.masks), [np.eye(3)])
    (row,) = weak.to_rows()
    assert row["mask"] == {"size": [3, 3], "counts": "013000"}
    assert row["keypoints"] == [[1.23, 5.68, 0.9876]]
    assert row["corners"] == [[8.1, 9.1], [10.1, 11.1], [12.1, 13.1], [14.1, 15.1]]
