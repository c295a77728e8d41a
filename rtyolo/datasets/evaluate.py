"""COCO's average precision, for the detector that every other command uses."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from rtyolo.datasets.coco import Dataset, match_classes
from rtyolo.detect.detector import Detector
from rtyolo.detections import Detections
from rtyolo.errors import UsageError
from rtyolo.geometry import Boxes
from rtyolo.sources.pictures import read_picture
from rtyolo.system.progress import progress

_PICTURES_AT_ONCE = 16


@dataclass(frozen=True)
class ClassAccuracy:
    boxes: int
    ap: float
    ap50: float


@dataclass(frozen=True)
class Accuracy:
    """Means over `classes`. A size that no labelled object has is None."""

    pictures: int
    ap: float
    ap50: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    classes: dict[str, ClassAccuracy]
    left_out: tuple[str, ...]
    """Labelled classes that the detector doesn't look for."""


def evaluate(detector: Detector, dataset: Dataset) -> Accuracy:
    """Classes are matched by name, and only those that both sides have are scored."""
    label_ids = match_classes(detector.names, dataset.names)
    asked = detector.thresholds(detector.box_options).classes or range(len(detector.names))
    counted = np.concatenate([example.class_ids[~example.crowd] for example in dataset.examples])
    counts = np.bincount(counted, minlength=len(dataset.names))
    labelled = np.flatnonzero(counts).tolist()
    scored = sorted(set(labelled) & set(label_ids[list(asked)].tolist()))
    if not scored:
        sought = ", ".join(detector.names[index] for index in sorted(asked)[:5])
        have = ", ".join(dataset.names[index] for index in labelled[:5]) or "no box"
        raise UsageError(f"no class is shared: the model looks for {sought}; the labels have {have}.")

    truth, found = [], []
    for image, (example, own) in enumerate(zip(dataset.examples, _detect(detector, dataset), strict=True)):
        truth += _rows(image, example.boxes, example.class_ids, area=example.areas, iscrowd=example.crowd * 1)
        areas = (own.boxes[:, 2:] - own.boxes[:, :2]).prod(axis=1)
        found += _rows(image, own.boxes, label_ids[own.class_ids], area=areas, score=own.scores)

    precision = _precision(truth, found, len(dataset.examples), scored)
    every_size = precision[..., 0]
    classes = {
        dataset.names[index]: ClassAccuracy(int(counts[index]), float(own.mean()), float(own[0].mean()))
        for index, own in zip(scored, np.moveaxis(every_size, 2, 0), strict=True)
    }
    small, medium, large = (
        float(own[own >= 0].mean()) if (own >= 0).any() else None for own in np.moveaxis(precision, 3, 0)[1:]
    )
    ap, ap50, ap75 = (float(part.mean()) for part in (every_size, every_size[0], every_size[5]))
    left_out = tuple(dataset.names[index] for index in labelled if index not in scored)
    return Accuracy(len(dataset.examples), ap, ap50, ap75, small, medium, large, classes, left_out)


def _detect(detector: Detector, dataset: Dataset) -> Iterator[Detections]:
    paths = [example.path for example in dataset.examples]
    with ThreadPoolExecutor() as readers, progress("Detecting") as update:
        for start in range(0, len(paths), _PICTURES_AT_ONCE):
            batch = paths[start : start + _PICTURES_AT_ONCE]
            yield from detector(list(readers.map(read_picture, batch)))
            update(start + len(batch), len(paths), "")


def _rows(image: int, boxes: Boxes, class_ids: np.ndarray, **more: np.ndarray) -> list[dict[str, Any]]:
    columns = {
        "bbox": np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]),
        "category_id": class_ids,
    } | more
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image) for row in rows]


def _precision(
    truth: list[dict[str, Any]], found: list[dict[str, Any]], pictures: int, class_ids: list[int]
) -> np.ndarray:
    """[IoU from 0.5 to 0.95, recall, class, size: any, small, medium, large]; -1 where there is no label."""

    def indexed(rows: list[dict[str, Any]]) -> COCO:
        for number, row in enumerate(rows, 1):
            row["id"] = number
        images, categories = ([{"id": key} for key in keys] for keys in (range(pictures), class_ids))
        return COCO({"images": images, "categories": categories, "annotations": rows})

    scoring = COCOeval_faster(indexed(truth), indexed(found), "bbox", print_function=lambda *_: None)
    scoring.evaluate()
    scoring.accumulate()
    return scoring.eval["precision"][..., -1]
