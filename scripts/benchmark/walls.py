"""Labelled photographs pasted into walls of 3x3, at seeded places that no grid of tiles lines up with."""

import json
from pathlib import Path

import cv2
import numpy as np

SIDE = 2240
"""Three photographs of 640 pixels, and half of one to shift them by."""


def write_walls(labels: Path, photographs: Path, folder: Path) -> Path:
    """Gives the walls' COCO labels. Beside them, `alone.json` has the same photographs one by one."""
    coco, random = json.loads(labels.read_text()), np.random.default_rng(0)
    images = coco["images"][: len(coco["images"]) // 9 * 9]
    folder.mkdir(parents=True, exist_ok=True)
    walls, places = [], {}
    for number, first in enumerate(range(0, len(images), 9), 1):
        wall, y = np.full((SIDE, SIDE, 3), 114, np.uint8), int(random.integers(SIDE - 3 * 640))
        for start in range(first, first + 9, 3):
            row, x = images[start : start + 3], int(random.integers(SIDE - 3 * 640))
            for image in row:
                pixels = cv2.imread(str(photographs / image["file_name"]))
                wall[y : y + image["height"], x : x + image["width"]] = pixels
                places[image["id"]] = number, x, y
                x += image["width"]
            y += max(image["height"] for image in row)
        walls.append({"id": number, "file_name": f"{number}.jpg", "width": SIDE, "height": SIDE})
        cv2.imwrite(str(folder / f"{number}.jpg"), wall, [cv2.IMWRITE_JPEG_QUALITY, 98])

    def moved(label: dict) -> dict:
        (number, x, y), (left, top, *size) = places[label["image_id"]], label["bbox"]
        return label | {"image_id": number, "bbox": [left + x, top + y, *size]}

    used = [label for label in coco["annotations"] if label["image_id"] in places]
    (folder / "alone.json").write_text(json.dumps(coco | {"images": images, "annotations": used}))
    path = folder / "walls.json"
    path.write_text(json.dumps(coco | {"images": walls, "annotations": list(map(moved, used))}))
    return path
