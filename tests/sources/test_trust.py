"""NVDEC gets only the streams that it decodes as software does. The pretend one garbles monochrome H.264."""

import numpy as np
import pytest

from harness.pretend import pretend_gpus
from harness.reading import items_of, reader_of
from harness.toy import ffmpeg

GREY = "-c:v", "libx264", "-pix_fmt", "gray"
COLOUR = "-c:v", "libx264", "-bf", 2, "-color_range", "tv", "-colorspace", "smpte170m"
MPEG2 = "-c:v", "mpeg2video", "-g", 4


@pytest.mark.parametrize(
    ("parts", "trusted"),
    [
        ([GREY], [False]),
        ([COLOUR, GREY, COLOUR], [True, False, True]),
        ([MPEG2, (*MPEG2, "-s", "64x48")], [True] * 2),
    ],
    ids=["monochrome", "turning monochrome and back", "another codec changing size"],
)
def test_every_frame_is_the_software_decoders(parts, trusted, clip, tmp_path):
    with (path := tmp_path / "joined.ts").open("wb") as joined:
        for options in parts:
            ffmpeg("-i", clip, "-frames:v", 8, "-s", "96x64", *options, tmp_path / "part.ts")
            joined.write((tmp_path / "part.ts").read_bytes())
    expected = items_of(reader_of(path))
    with pretend_gpus(decoder=True):
        found = items_of(reader_of(path), gpu=0, threads=2)
        assert [one.stamp for one in found] == [one.stamp for one in expected]
        assert all(
            np.array_equal(a.picture.to_bgr(), b.picture.to_bgr())
            for a, b in zip(found, expected, strict=True)
        )
        assert [one.picture.on_device for one in found[3::8]] == trusted
        found.clear()
