"""Checks that fresh Ultralytics exports give Ultralytics' own boxes, with and without their metadata.

    python scripts/check_exports.py ULTRALYTICS_PYTHON ../shared/coco/images SCRATCH_FOLDER [PATTERN]

Exports already in the folder are used again. PATTERN, a regular expression, picks some by name.
"""

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import cv2
import numpy as np
import onnx

from rtyolo import Detector, ModelError

CONF, PIXELS, SCORE = 0.25, 0.05, 0.0005
HALF_PIXELS, HALF_SCORE = 2, 0.02
MASK_SHARE, MASK_PIXELS, EDGE = 0.04, 20, 4
ROTATED_SHARE = 0.003


def without_metadata(path):
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, bare := Path(os.environ["RTYOLO_CACHE"], f"bare-{path.name}"))
    return bare


def same_shapes(found, index, theirs, other):
    if found.keypoints is not None:
        points = np.array(theirs["keypoints"][other])
        return np.allclose(
            found.keypoints[index, :, : points.shape[1]],
            points,
            0,
            [PIXELS, PIXELS, SCORE][: points.shape[1]],
        )
    if found.corners is not None:
        # Where the letterbox rounds, Ultralytics scales a box's sides as if it were upright.
        corners = np.array(theirs["corners"][other])
        return np.allclose(
            found.corners[index], corners, 0, PIXELS + ROTATED_SHARE * np.ptp(corners, axis=0).max()
        )
    if found.masks is not None:
        mask = np.frombuffer(zlib.decompress(base64.b64decode(theirs["masks"][other])), bool)
        ours = np.asarray(found.masks[index])
        # In the outermost half cell, Ultralytics repeats the last value where we read on into the padding.
        return (ours ^ mask.reshape(ours.shape))[
            EDGE:-EDGE, EDGE:-EDGE
        ].sum() <= MASK_SHARE * mask.sum() + MASK_PIXELS
    return theirs.keys() == {"rows"}


def strays(found, theirs, pixels, score):
    """How many on either side have no counterpart. Those at the threshold, and empty masks, are let off."""
    ours, rows = np.column_stack([found.boxes, found.scores, found.class_ids]), np.array(theirs["rows"])
    close = (np.abs(ours[:, None] - rows) <= [*[pixels] * 4, score, 0]).all(axis=2)
    if found.corners is not None:  # The corners stand for the box.
        close = (np.abs(ours[:, None, 4:] - rows[:, 4:]) <= [score, 0]).all(axis=2)
    for index, other in np.argwhere(close):
        close[index, other] = same_shapes(found, index, theirs, other)
    counted = ours[:, 4] > CONF + score
    if found.masks is not None:  # Ultralytics drops the box too.
        counted &= [mask.crop().sum() > MASK_PIXELS for mask in found.masks]
    return int(
        (~close.any(axis=1) & counted).sum() + (~close.any(axis=0) & (rows[:, 4] > CONF + score)).sum()
    )


def same_boxes(path, expected, classes):
    half = "half" in path.stem
    bounds, boxes, wrong = (HALF_PIXELS, HALF_SCORE) if half else (PIXELS, SCORE), 0, 0
    with Detector(path, device="cpu") as detector:
        for file, theirs in expected.items():
            boxes += len(theirs["rows"])
            wrong += strays(detector(cv2.imread(file)), theirs, *bounds)
    model, description = detector.model, detector.model.description
    kind = f"{description.task} {description.layout}, {detector.size}, step {description.size_step}"
    line = f"{wrong} of {boxes} boxes differ; {kind}, {'any batch' if model.any_batch else 'batch 1'}"
    return line, boxes >= 20 and not wrong and len(detector.names) == classes


def check(path, original):
    try:
        if original.stem.endswith("-cls"):
            Detector(path, device="cpu")
            return "was taken for a detector", False
        classes = next(int(part) for part in original.stem.split("-") if part.isdecimal())
        return same_boxes(path, json.loads(original.with_suffix(".json").read_text()), classes)
    except ModelError as error:
        return str(error), original.stem.endswith("-cls") and "is a classification model" in str(error)


def main(python, pictures, folder, pattern=""):
    folder.mkdir(parents=True, exist_ok=True)
    exporter = Path(__file__).with_name("ultralytics_exports.py").resolve()
    offline = os.environ | {
        "ORT_DISABLE_TELEMETRY": "1",
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_VERBOSE": "false",
    }
    subprocess.run([python, exporter, pictures, folder, pattern], env=offline, cwd=folder, check=True)
    failures = 0
    for original in sorted(path for path in folder.glob("*.onnx") if re.search(pattern, path.stem)):
        with tempfile.TemporaryDirectory() as os.environ["RTYOLO_CACHE"]:
            for path in original, without_metadata(original):
                line, passed = check(path, original)
                print("ok    " if passed else "FAILED", f"{path.name}: {line}", flush=True)
                failures += not passed
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*(Path(argument).absolute() for argument in sys.argv[1:4]), *sys.argv[4:]))
