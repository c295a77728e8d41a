"""A real ONNX model that boxes whatever is red, and clips with a red block in a known place.

It runs in microseconds, and a wrong turn, scale or colour order moves or loses its box.
"""

import json
import subprocess
from fractions import Fraction

import av
import numpy as np
import onnx

from harness.support import program
from rtyolo.geometry import Size
from rtyolo.models.description import METADATA_KEY, Description, Layout

BLOCK = (0.125, 0.25, 0.375, 0.75)
"""The block's corners, as shares of the picture."""
RED, GREEN = (40, 50, 200), (60, 170, 70)

_GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
toy (float[n, 3, h, w] x) => (float[n, 1, 6] rows) {
    mix = Constant <value = float[1, 3, 1, 1] {1, -0.5, -0.5}> ()
    level = Constant <value = float {0.2}> ()
    one = Constant <value = float {1}> ()
    sure = Constant <value = float {0.9}> ()
    redness = Conv (x, mix)
    is_red = Greater (redness, level)
    mask = Cast <to = 1> (is_red)
    columns = ReduceMax <axes = [2], keepdims = 0> (mask)
    lines = ReduceMax <axes = [3], keepdims = 0> (mask)
    left = ArgMax <axis = 2> (columns)
    top = ArgMax <axis = 2> (lines)
    right = ArgMax <axis = 2, select_last_index = 1> (columns)
    bottom = ArgMax <axis = 2, select_last_index = 1> (lines)
    whole = Concat <axis = 2> (left, top, right, bottom)
    first_and_last = Cast <to = 1> (whole)
    past = Constant <value = float[4] {0, 0, 1, 1}> ()
    box = Add (first_and_last, past)
    seen = ReduceMax <axes = [2]> (columns)
    score = Mul (seen, sure)
    class_id = Sub (seen, seen)
    rows = Concat <axis = 2> (box, score, class_id)
}
"""


def write_model(path, names=("block", "other")):
    model = onnx.parser.parse_model(_GRAPH)
    description = Description(Size(160, 160), names, layout=Layout.FINAL, size_step=8)
    onnx.helper.set_model_props(model, {METADATA_KEY: description.to_json()})
    onnx.save(model, path)
    return path


def scene(width=320, height=240, shift=0):
    """BGR: the block on green. `shift` moves it right by so many pixels."""
    pixels = np.full((height, width, 3), GREEN, np.uint8)
    left, top, right, bottom = (round(value) for value in block(width, height))
    pixels[top:bottom, left + shift : right + shift] = RED
    return pixels


def block(width=320, height=240):
    return np.array(BLOCK) * [width, height, width, height]


def write_clip(path, frames=30, rate=30, size=(320, 240), times=None, speed=0, kind=None):
    """H.264 with a keyframe every 15 frames. The block moves `speed` pixels a frame."""
    with av.open(f"file:{path}", "w", kind) as container:
        stream = container.add_stream(
            "libx264", Fraction(rate), {"preset": "ultrafast", "g": "15", "crf": "12"}
        )
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.time_base = tick = Fraction(1, 120_000)
        for index, time in enumerate(times or [index / Fraction(rate) for index in range(frames)]):
            frame = av.VideoFrame.from_ndarray(scene(*size, index * speed), "bgr24")
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def ffmpeg(*arguments):
    subprocess.run([program("ffmpeg"), "-v", "error", "-y", *map(str, arguments)], check=True, timeout=60)


def frames_of(path):
    """The time and BGR pixels of each frame of a video."""
    with av.open(f"file:{path}") as container:
        return [(frame.time, frame.to_ndarray(format="bgr24")) for frame in container.decode(video=0)]


def seconds_of(path):
    with av.open(f"file:{path}") as container:
        return container.duration / av.time_base


def lines_of(path):
    """The whole lines written so far."""
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def overlap(box, other):
    """IoU."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = box, other
    shared = max(min(ax2, bx2) - max(ax1, bx1), 0) * max(min(ay2, by2) - max(ay1, by1), 0)
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)
