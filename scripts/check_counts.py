"""Counts people in the labelled videos, and fails unless fewer crossings are wrong than with ByteTrack.

    python -m scripts.check_counts ../shared ULTRALYTICS_PYTHON

The second argument is the Python of an environment with Ultralytics. Both trackers get the same boxes, and
ByteTrack's crossings are counted by the truth's own rule. The boxes, and ByteTrack's tracks, are kept in
build/counts under the model file's checksum, so only a new model takes time.
"""

import hashlib
import math
import os
import pickle
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

import rtyolo
from harness.support import ROOT
from rtyolo.picture import Picture
from rtyolo.regions import Line, Zone, turn
from rtyolo.tracking.counting import Counting
from rtyolo.tracking.tracker import Tracker

MODELS = {
    "bundled": None,
    "YOLOX-nano": "yolox_nano.onnx",
    "YOLOv8n": "yolov8n.onnx",
    "YOLOv10n": "yolov10n_int8_640.onnx",
}
GROUPS = {"tuned on": ("MOT16-09", "TUD-Stadtmitte"), "held out": ("KITTI-17", "TUD-Campus")}
RATES = (None, 5, 2)
"""Detections a second. None is every frame."""
STARTS = 4
"""A lower rate is tried from this many first frames, and the errors are averaged."""
WEAKEST = 0.1
"""Both trackers use boxes down to this score."""

LINES = [
    *(Line(f"upright {x}", f"{x}%,100%,{x}%,0") for x in range(10, 91, 5)),
    *(Line(f"level {y}", f"0,{y}%,100%,{y}%") for y in range(50, 91, 10)),
    *(Line(f"slanted {a}", f"{a}%,100%,{b}%,0") for a, b in [(10, 70), (40, 100), (60, 0), (90, 30)]),
]
ZONES = Zone.several(
    {
        "all": "0,0,100%,100%",
        "till": "20%,30%,70%,90%",
        "left": "0,0,33%,100%",
        "middle": "33%,0,67%,100%",
        "right": "67%,0,100%,100%",
        "front": "0,70%,100%,100%",
        "aisle": "40%,50%,80%,50%,100%,100%,20%,100%",
    }
)


def detect(video, model):
    """The picture's size, and each frame's time and boxes."""
    with rtyolo.stream(video, model=model, conf=WEAKEST, classes="person") as results:
        frames = [(result.size, result.time, result.detections) for result in results]
    return frames[0][0], [frame[1:] for frame in frames]


def picks(frames, rate):
    """For each start, the numbers of the frames that the detector gets."""
    step = round((len(frames) - 1) / frames[-1][0] / rate) if rate else 1
    return [range(start, len(frames), step) for start in sorted({n * step // STARTS for n in range(STARTS)})]


def prepared(shared, model, sequences, python):
    """For each sequence: its size, its frames, and ByteTrack's boxes for each pick of them."""
    path = shared / "models" / model if model else ROOT / "engines" / "bundled.onnx"
    kept = ROOT / "build" / "counts" / f"{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}.pickle"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        found = {name: detect(shared / "tracking" / name / "video.mp4", model and path) for name in sequences}
        runs = {
            (name, pick): [np.column_stack([frames[n][1].boxes, frames[n][1].scores]).tolist() for n in pick]
            for name, (_, frames) in found.items()
            for rate in RATES
            for pick in picks(frames, rate)
        }
        answer = kept.with_suffix(".bytetrack")
        subprocess.run(
            [python, Path(__file__).with_name("bytetrack_boxes.py"), answer],
            input=pickle.dumps(list(runs.values())),
            env=os.environ
            | {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(kept.parent)},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        kept.write_bytes(
            pickle.dumps((found, dict(zip(runs, pickle.loads(answer.read_bytes()), strict=True))))
        )
    return pickle.loads(kept.read_bytes())


def by_the_rule(size, frames):
    """Crossings by line and direction, and each frame's number in each zone, from rows of a box and an id."""
    lines = [(line.name, *line.in_pixels(size, size)) for line in LINES]
    outlines = [np.array(zone.in_pixels(size, size), np.float32) for zone in ZONES]
    crossings, sides, inside = Counter(), {}, np.zeros((len(frames), len(ZONES)))
    for number, rows in enumerate(frames):
        for x1, y1, x2, y2, person in rows:
            foot = min(max((x1 + x2) / 2, 1), size.width - 1), min(max(y2, 1), size.height - 1)
            inside[number] += [cv2.pointPolygonTest(outline, foot, False) >= 0 for outline in outlines]
            for name, a, b in lines:
                if abs(offset := turn(a, b, foot) / math.dist(a, b)) > (y2 - y1) / 8:
                    side = "in" if offset > 0 else "out"
                    crossings[name, side] += sides.get((name, person), side) != side
                    sides[name, person] = side
    return crossings, inside


@cache
def truth(folder, size, length):
    rows = np.loadtxt(folder / "gt.txt", delimiter=",")
    rows = rows[rows[:, 6] > 0]
    rows[:, 4:6] += rows[:, 2:4]
    return by_the_rule(size, [rows[rows[:, 0] == n + 1][:, [2, 3, 4, 5, 1]].tolist() for n in range(length)])


def ours(size, frames):
    counting = Counting(tracker := Tracker(), LINES, ZONES)
    blank = Picture((np.broadcast_to(np.uint8(0), (size.height, size.width, 3)),))
    crossings, inside = Counter(), []
    for time, found in frames:
        result = rtyolo.Result("video", 0, time, None, found, blank)
        result = counting.update(replace(result, detections=tracker.update(found, time)))
        events = (event.details for event in result.events if event.event == "crossing")
        crossings.update((event["line"], event["direction"]) for event in events)
        inside.append([sum(zone.counts.values()) for zone in result.tally.zones.values()])
    return crossings, np.array(inside)


def errors(true, counted, pick):
    """Crossings missed and added, and by how many people a zone is off."""
    missed, added = (true[0] - counted[0]).total(), (counted[0] - true[0]).total()
    return missed, added, np.abs(true[1][pick] - counted[1]).mean()


def main(shared, python):
    sequences = [name for names in GROUPS.values() for name in names]
    data = {name: prepared(shared, model, sequences, python) for name, model in MODELS.items()}
    beaten = []
    for group, names in GROUPS.items():
        rows = []
        for model, (found, tracked) in data.items():
            cells, zones = [], []
            for rate in RATES:
                sums, crossings = np.zeros((2, 3)), 0
                for name in names:
                    size, frames = found[name]
                    true = truth(shared / "tracking" / name, size, len(frames))
                    crossings += true[0].total()
                    both = [
                        [
                            errors(true, ours(size, [frames[n] for n in pick]), pick),
                            errors(true, by_the_rule(size, tracked[name, pick]), pick),
                        ]
                        for pick in picks(frames, rate)
                    ]
                    sums += np.mean(both, 0)
                (missed, added, off), (its_missed, its_added, its_off) = sums
                cells.append(
                    f"{missed + added:.0f} ({added:.0f}) / {its_missed + its_added:.0f} ({its_added:.0f})"
                )
                zones.append(f"{off / len(names):.2f} / {its_off / len(names):.2f}")
                if missed + added >= its_missed + its_added:
                    beaten.append(f"{model} at {rate or 'full rate'}, {group}")
            rows.append(f"| {model} | {' | '.join(cells + zones[::2])} |")
        print(f"\n{group.capitalize()}: {' and '.join(names)}, with {crossings} crossings.\n")
        print("| model | every frame | 5 a second | 2 a second | zones, every frame | zones, 2 a second |")
        print("|---" * 6 + "|", *rows, sep="\n")
    if beaten:
        sys.exit(f"\nNo fewer wrong crossings than ByteTrack: {'; '.join(beaten)}.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
