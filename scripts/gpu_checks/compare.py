"""A whole network on the GPU against the same one on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rtyolo.cuda import probe
from rtyolo.detect.backend import Job
from rtyolo.detect.cpu.letterbox import letterbox
from rtyolo.detect.gpu.selftest import numpy_boxes, unmatched
from rtyolo.geometry import Letterbox
from rtyolo.picture import Picture
from rtyolo.system.stopwatch import Stopwatch
from rtyolo.thresholds import Thresholds

from .rows import Unavailable
from .scenes import demo_frames

# A picture may give few sure boxes, so the best are compared whatever they score. With no NMS and
# more taken from the GPU than from the CPU, rounding can't tip one over a threshold.
BEST, MORE = Thresholds(0, 1, 50), Thresholds(0, 1, 1000)


def need_tensorrt():
    if problem := probe.gpu_problem(0):
        raise Unavailable(problem)


def job_for(pixels, description, thresholds):
    picture = Picture((pixels,))
    return Job(picture, Letterbox.fit(picture.size, description.size, description.placement), thresholds)


def compare_lanes(lanes, max_batch, description, network, settings, strays=0.0):
    """Keep all lanes busy at once. `network` maps an input to outputs on the CPU."""
    jobs = [job_for(pixels, description, MORE) for pixels in demo_frames(3)]
    expected = []
    for job in jobs:
        pictures = np.empty((1, 3, *description.size[::-1]), np.float32)
        letterbox(job.picture, job.letterbox, description, pictures[0])
        outputs = [np.asarray(output[0]) for output in network(pictures)]
        expected.append(numpy_boxes(outputs, job._replace(thresholds=BEST), description))

    def work(lane):
        for turn in range(2 if settings.quick else 12):
            chosen = [(turn + n) % 3 for n in range(1 + (turn * 2) % max_batch)]
            for n, found in zip(chosen, lane.detect([jobs[n] for n in chosen], Stopwatch()), strict=True):
                yield unmatched(expected[n], found, 4, 0.04), len(expected[n])

    with ThreadPoolExecutor(len(lanes)) as threads:
        missing, boxes = np.sum(
            [pair for pairs in threads.map(list, map(work, lanes)) for pair in pairs], axis=0
        )
    detail = f"{boxes - missing} of {boxes} boxes are within 4 pixels and 0.04 of the CPU's"
    assert boxes and missing <= strays * boxes, detail
    return detail
