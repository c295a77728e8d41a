"""Runs Ultralytics' ByteTrack, with its defaults, for check_counts.py. It needs Ultralytics' own Python.

Standard input holds pickled runs: for each frame, rows of x1, y1, x2, y2, score. The file that is named
gets the same, with rows of x1, y1, x2, y2, id.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from ultralytics.engine.results import Boxes
from ultralytics.trackers import BYTETracker
from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

settings = IterableSimpleNamespace(**YAML.load(ROOT / "cfg" / "trackers" / "bytetrack.yaml"))


def follow(frames):
    tracker = BYTETracker(settings)
    boxes = (
        Boxes(np.array([[*row, 0] for row in rows], np.float32).reshape(-1, 6), (1, 1)) for rows in frames
    )
    return [[row[:5] for row in tracker.update(found).tolist()] for found in boxes]


Path(sys.argv[1]).write_bytes(pickle.dumps([follow(run) for run in pickle.load(sys.stdin.buffer)]))
