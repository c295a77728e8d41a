"""Prints rtyolo's own CPU microseconds for a frame, over all threads, around a detector that returns at once.

    python frame_cost.py TINY_VIDEO MODEL OPTIONS_AS_JSON

It uses only what every version has, so PYTHONPATH may name another checkout.
"""

import json
import sys
from itertools import count
from time import process_time

import av
import numpy as np

import rtyolo
from rtyolo.detect.pool import LanePool

BOXES, LOOP = 12, 600


def walkers(names: tuple[str, ...]) -> list[rtyolo.Detections]:
    """People who pace up and down a 32x32 picture, with trembling boxes and scores."""
    random, frames = np.random.default_rng(0), []
    phases, columns = random.uniform(0, 2 * np.pi, BOXES), np.linspace(1, 29, BOXES)
    for frame in range(LOOP):
        tops = 13 + 11 * np.sin(phases + 2 * np.pi * frame / LOOP)
        boxes = np.column_stack([columns, tops, columns + 2, tops + 6]) + random.normal(0, 0.05, (BOXES, 4))
        scores = np.sort(random.uniform(0.4, 0.9, BOXES))[::-1]
        frames.append(
            rtyolo.Detections(*(part.astype("f") for part in (boxes, scores)), np.zeros(BOXES, "i"), names)
        )
    return frames


def main(clip: str, model: str, options: str) -> None:
    started = process_time()
    with av.open(clip) as video:
        video.streams.video[0].codec_context.thread_count = 1
        frames = sum(1 for _ in video.decode(video=0))
    decoding = process_time() - started
    with rtyolo.Detector(model, device="cpu") as detector:
        found, turn = walkers(detector.names), count()
        LanePool.detect = lambda _, jobs, watch: [found[next(turn) % LOOP] for _ in jobs]
        rtyolo.run(clip, detector=detector, max_frames=10, **json.loads(options))
        started = process_time()
        rtyolo.run(clip, detector=detector, **json.loads(options))
        print((process_time() - started - decoding) / frames * 1e6)


if __name__ == "__main__":
    main(*sys.argv[1:])
