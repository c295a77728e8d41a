import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rtyolo.detections import Detections
from rtyolo.outputs.draw.annotate import annotate, class_colour
from rtyolo.picture import Picture, PixelFormat
from rtyolo.results import Result


def grey(width, height, layout=PixelFormat.I420):
    half = ((height + 1) // 2, (width + 1) // 2)
    shapes = {
        PixelFormat.BGR: [(height, width, 3)],
        PixelFormat.I420: [(height, width), half, half],
        PixelFormat.NV12: [(height, width), (*half, 2)],
    }
    return Picture(tuple(np.full(shape, 128, np.uint8) for shape in shapes[layout]), layout)


def drawn(picture, box, label="person"):
    found = Detections(np.float32([box]), np.float32([0.5]), np.int32([0]), (label,))
    return annotate(picture, Result("cam", 0, 0, None, found, picture))


@pytest.mark.parametrize("layout", PixelFormat)
def test_the_outline_lies_on_the_box_in_its_class_colour_and_the_frame_is_untouched(layout):
    picture = grey(1920, 1080, layout)
    pixels = drawn(picture, [400, 300, 800, 900]).to_bgr().astype(int)
    assert np.abs(pixels[600, [401, 402, 797, 798]] - class_colour(0)).max() <= 3
    assert np.abs(pixels[600, [397, 406, 793, 802]] - pixels[0, 0]).max() <= 1
    assert all((plane == 128).all() for plane in picture.planes)


@pytest.mark.parametrize(("width", "height"), [(640, 360), (1920, 1080), (3840, 2160)])
def test_labels_grow_with_the_picture(width, height):
    luma = drawn(grey(width, height), [20, height / 2, 200, height]).planes[0]
    _, _, _, rows = cv2.boundingRect((luma[: height // 2] != 128).astype(np.uint8))
    assert max(16, height / 36) <= rows <= height / 20


@given(
    st.integers(1, 90),
    st.integers(1, 90),
    st.lists(st.floats(0, 1), min_size=4, max_size=4),
    st.text(st.characters(max_codepoint=0x17F), max_size=200),
    st.sampled_from(PixelFormat),
)
@example(90, 90, [0, 0, 1, 1], "人 Ελληνικά شخص \udce9", PixelFormat.I420)
@example(90, 90, [0, 0, 1, 1], "🦜", PixelFormat.BGR)
def test_any_label_and_any_box_can_be_drawn(width, height, shares, label, layout):
    box = np.sort(np.reshape(shares, (2, 2)), axis=0).ravel() * [width, height, width, height]
    result = drawn(grey(width, height, layout), box, label)
    assert result.size == (width, height)
    assert (result.planes[0] != 128).any()
