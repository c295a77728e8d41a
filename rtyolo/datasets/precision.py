"""COCO's average precision, from annotations of either side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from rtyolo.datasets.dataset import Dataset

Annotation = dict[str, Any]

BODY_KEYPOINTS = 17
"""COCO's own, for which it says how far off each may be. Any other set shares that out evenly."""


@dataclass(frozen=True)
class ClassAccuracy:
    boxes: int
    ap: float
    ap50: float


@dataclass(frozen=True)
class Precision:
    """Means over `classes`. A size that no labelled object has is None."""

    ap: float
    ap50: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    classes: Mapping[str, ClassAccuracy]


def precision(
    kind: str, truth: list[Annotation], found: list[Annotation], dataset: Dataset
) -> Precision | None:
    """`kind` is bbox, segm or keypoints. Scores the classes that have an object in `truth`, if any has."""
    counted = [row["category_id"] for row in truth if not row["iscrowd"] and row.get("num_keypoints", 1)]
    if not counted:
        return None
    counts = np.bincount(counted)
    class_ids = np.flatnonzero(counts).tolist()

    def indexed(rows: list[Annotation]) -> COCO:
        images = [{"id": key, **example.size._asdict()} for key, example in enumerate(dataset.examples)]
        rows = [row | {"id": key} for key, row in enumerate(rows, 1) if row["category_id"] in class_ids]
        return COCO({"images": images, "categories": [{"id": key} for key in class_ids], "annotations": rows})

    points = len(truth[0].get("keypoints", ())) // 3
    sigmas = None if points in (0, BODY_KEYPOINTS) else [1 / points] * points
    scoring = COCOeval_faster(
        indexed(truth), indexed(found), kind, print_function=lambda *_: None, kpt_oks_sigmas=sigmas
    )
    scoring.evaluate()
    scoring.accumulate()
    # Each is [overlap from 0.5 to 0.95, recall, class], with -1 where there is no label.
    sizes = dict(
        zip(scoring.params.areaRngLbl, np.moveaxis(scoring.eval["precision"][..., -1], 3, 0), strict=True)
    )
    every = sizes.pop("all")
    by_size = {size: float(own[own >= 0].mean()) for size, own in sizes.items() if (own >= 0).any()}
    classes = {
        dataset.names[index]: ClassAccuracy(int(counts[index]), float(own.mean()), float(own[0].mean()))
        for index, own in zip(class_ids, np.moveaxis(every, 2, 0), strict=True)
    }
    ap, ap50, ap75 = (float(part.mean()) for part in (every, every[0], every[5]))
    return Precision(
        ap, ap50, ap75, by_size.get("small"), by_size.get("medium"), by_size.get("large"), classes
    )
