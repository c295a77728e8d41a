"""A Detector on files."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from harness.toy import block, overlap, scene
from rtyolo import Detector, RtyoloError


@pytest.fixture
def detector(toy):
    return Detector(toy, device="cpu")


def test_paths_give_what_their_pixels_give_in_the_order_given(detector, tmp_path):
    scenes = [scene(shift=10 * index) for index in range(5)]
    paths = [tmp_path / f"{index}.png" for index in range(5)]
    for path, pixels in zip(paths, scenes, strict=True):
        cv2.imwrite(str(path), pixels)
    assert overlap(detector(str(paths[0])).boxes[0], block()) > 0.9
    mixed = [str(paths[0]), scenes[1], *paths[2:]]
    for found, expected in zip(detector(mixed), detector(scenes), strict=True):
        assert len(found) == 1 and np.array_equal(found.boxes, expected.boxes)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("absent.jpg", "absent.jpg"),
        (__file__, "not a picture"),
        ("rtsp://admin:hunter2@127.0.0.1/s", "rtyolo.stream"),
        (Path("rtsp://admin:hunter2@127.0.0.1/s"), "rtyolo.stream"),
    ],
)
def test_what_is_no_picture_is_refused_before_any_work(detector, given, words, monkeypatch):
    monkeypatch.delattr(Detector, "prepare")
    with pytest.raises(RtyoloError, match=words) as raised:
        detector([scene(), given])
    assert "hunter2" not in str(raised.value)
