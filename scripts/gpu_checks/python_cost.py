"""The detector's own CPU time for a frame, over the tests' pretend GPU with calls that return at once."""

import statistics
import time
from functools import partial

import cupy
import numpy as np
import pytest

from harness.pretend import cuda, pretend_gpus
from rtyolo.cuda.frames import DevicePlane
from rtyolo.detect.detector import Detector
from rtyolo.geometry import Size
from rtyolo.picture import Picture, PixelFormat
from rtyolo.system.stopwatch import Stopwatch

from .rows import Row, Unavailable, judged

_TARGET_MICROSECONDS = 150


def run(settings):
    try:
        with pretend_gpus():
            return list(_rows(settings))
    except pytest.skip.Exception as lack:
        raise Unavailable(str(lack)) from None


def _rows(settings):
    from rtyolo.detect.gpu.tiny import tiny_model

    detector = Detector(tiny_model(settings.folder), device="cuda", conf=0, iou=1, max_det=20)
    pool, stopwatch = detector.prepare(detector.size, None), Stopwatch()
    thresholds = detector.thresholds(detector.box_options)

    def as_a_run_does(pictures):
        return pool.detect([detector.job(each, pool.size, thresholds) for each in pictures], stopwatch)[0]

    on_gpu = _frame(Size(1920, 1080), lambda plane: DevicePlane.of(cupy.asarray(plane)))
    array = cupy.asarray(np.zeros((1080, 1920, 3), np.uint8))
    cuda.streamSynchronize(0)
    for name, frames, judge, work in (
        ("a frame from NVDEC", 1, True, partial(as_a_run_does, [on_gpu])),
        ("a batch of 8 from NVDEC", 8, True, partial(as_a_run_does, [on_gpu] * 8)),
        ("Detector called on a CuPy array", 1, True, partial(detector, array)),
        ("a tiny frame on the host", 1, True, partial(as_a_run_does, [_frame(Size(32, 18))])),
        ("copying 1080p to pinned memory too", 1, False, partial(as_a_run_does, [_frame(on_gpu.size)])),
    ):
        assert len(work()) == 20
        us = _cpu_microseconds(work, 1 if settings.quick else 100) / frames
        detail = f"{us:.0f} us a frame with 20 boxes, CUDA's calls left out"
        target = f"; the target is {_TARGET_MICROSECONDS}" if judge else ""
        yield Row(f"Python, {name}", judged(us <= _TARGET_MICROSECONDS, judge), detail + target, {"us": us})


def _frame(size, place=np.asarray):
    shapes = (size.height, size.width), (size.height // 2, size.width // 2, 2)
    return Picture(tuple(place(np.full(shape, 99, np.uint8)) for shape in shapes), PixelFormat.NV12)


def _cpu_microseconds(work, runs):
    """The last real run's boxes stay in place, and are read out each time."""
    runtime, samples = cupy.cuda.runtime, []
    silenced = {
        cuda.Graph: ["launch"],
        cuda.Event: ["record", "synchronize"],
        runtime: ["memcpyAsync", "streamSynchronize", "setDevice"],
    }
    with pytest.MonkeyPatch.context() as patch:
        for owner, names in silenced.items():
            for name in names:
                patch.setattr(owner, name, lambda *_: None)
        patch.setattr(cuda.machine, "owner", lambda *_: 0)
        patch.setattr(cupy, "asarray", lambda array: array)
        for _ in range(21):
            start = time.thread_time()
            for _ in range(runs):
                work()
            samples.append((time.thread_time() - start) / runs * 1e6)
    return statistics.median(samples)
