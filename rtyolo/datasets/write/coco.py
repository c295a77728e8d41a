"""Labels as one COCO JSON file."""

import json
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rtyolo.datasets.coco import FOLDER_KEY
from rtyolo.datasets.write.objects import BODY, NOTICE, Object
from rtyolo.geometry import Size
from rtyolo.outputs.files import Claims
from rtyolo.system.paths import replacing


class CocoFile:
    """Written whole, when it is closed. Every id counts from 1."""

    def __init__(self, path: Path, root: Path, pictures: list[Path], overwrite: bool, claims: Claims) -> None:
        self._path, self._root = claims.file(path, overwrite), root
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []
        self._names: tuple[str, ...] = ()
        self._points = 0

    def add(
        self, picture: Path, size: Size, objects: list[Object], names: tuple[str, ...], points: int
    ) -> None:
        self._names, self._points = names, points or self._points
        image = len(self._images) + 1
        self._images.append(
            {"id": image, "file_name": picture.relative_to(self._root).as_posix(), **size._asdict()}
        )
        for key, own in enumerate(objects, len(self._annotations) + 1):
            self._annotations.append({"id": key, "image_id": image, **_annotation(own)})

    def close(self) -> None:
        real = Path(os.path.realpath(self._path))
        folder = Path(os.path.relpath(os.path.realpath(self._root), real.parent)).as_posix()
        points = BODY if self._points == len(BODY) else [str(index) for index in range(self._points)]
        pose = {"keypoints": points, "skeleton": []} if points else {}
        document = {
            "info": {"description": NOTICE, FOLDER_KEY: folder},
            "categories": [{"id": key, "name": name, **pose} for key, name in enumerate(self._names, 1)],
            "images": self._images,
            "annotations": self._annotations,
        }
        with replacing(real) as scratch:
            scratch.write_text(json.dumps(document, separators=(",", ":")))


def _annotation(own: Object) -> dict[str, Any]:
    shape = own.box[2:] - own.box[:2]
    area = shape.prod() if own.polygon is None else cv2.contourArea(own.polygon.astype(np.float32))
    annotation = {
        "category_id": own.class_id + 1,
        "bbox": np.append(own.box[:2], shape).round(2).tolist(),
        "area": round(float(area), 2),
        "iscrowd": 0,
        "score": round(own.score, 4),
    }
    if own.polygon is not None:
        annotation["segmentation"] = [own.polygon.ravel().round(2).tolist()]
    if own.keypoints is not None:
        rows = own.keypoints.round(2).tolist()
        annotation["keypoints"] = [value for x, y, seen in rows for value in (x, y, int(seen))]
        annotation["num_keypoints"] = int(np.count_nonzero(own.keypoints[:, 2]))
    return annotation
