"""Reads YOLO text labels: a file for each picture, with `class x y width height` on each line."""

import logging
import math
from pathlib import Path

import cv2
import numpy as np

from rtyolo.datasets.dataset import Dataset, Example, Label
from rtyolo.datasets.layout import Layout, find_layout, find_names, label_places
from rtyolo.errors import SourceError
from rtyolo.geometry import Size
from rtyolo.models.text import read_names, read_text
from rtyolo.sources.pictures import upright_size

log = logging.getLogger("rtyolo")

_SLACK = 0.01
"""Labelling tools let a box stray a little past the picture's edge."""


def read_yolo(
    data: Path,
    names_file: Path | None = None,
    splits: tuple[str, ...] = ("train",),
    usual_names: tuple[str, ...] = (),
) -> Dataset:
    """`data` is a set's YAML file or a folder. `usual_names` stand in where it names no class."""
    layout = find_layout(data, splits)
    if not (pictures := layout.pictures):
        raise SourceError(f"{data} has no pictures for `{splits[0]}`.")
    labels = [next(filter(Path.is_file, label_places(picture)), None) for picture in pictures]
    if not any(labels) and (coco := sorted(data.glob("*.json")) + sorted(data.glob(f"{splits[0]}*/*.json"))):
        verb = "train on" if splits[0] == "train" else "give"
        raise SourceError(f"{data} has no YOLO labels. For COCO labels, {verb} {coco[0]}.")

    names_file = names_file or (None if layout.names else find_names(data))
    names = read_names(names_file) if names_file else layout.names or usual_names
    if not names and names_file:
        raise SourceError(f"{names_file} names no class.")
    if not names:
        raise SourceError(f"{data} has no classes.txt or .names file. Give the class names with --names.")

    if not any(labels):
        raise SourceError(f"no picture has a label file: {pictures[0]} needs a .txt beside it or in labels/.")
    if missing := labels.count(None):
        log.warning("%d of %d pictures have no label file, and count as empty.", missing, len(labels))
    layout = layout._replace(names=names)
    return Dataset(names, tuple(_example(*pair, layout) for pair in zip(pictures, labels, strict=True)))


def _example(picture: Path, file: Path | None, layout: Layout) -> Example:
    size, labels = upright_size(picture), []
    for number, line in enumerate(read_text(file).split("\n") if file else (), 1):
        try:
            if words := line.partition("#")[0].split():
                labels.append(_label(words, size, layout))
        except ValueError as error:
            raise SourceError(f"{file}, line {number}: {error}.") from None
    return Example.of(picture, size, labels)


def _label(words: list[str], size: Size, layout: Layout) -> Label:
    """From a box, a box and its keypoints, or an outline."""
    keypoints = None
    if layout.keypoint_shape and len(words) != 5:
        words, keypoints = words[:5], _keypoints(words[5:], size, *layout.keypoint_shape)
    if len(words) < 5 or len(words) % 2 == 0:
        hint = "; keypoints need a `kpt_shape` in data.yaml" if len(words) > 6 else ""
        raise ValueError(
            f"expected 5 numbers between spaces, class x y width height, but found {len(words)}{hint}"
        )
    class_id, *shares = map(_number, words)
    if not (class_id.is_integer() and 0 <= class_id < len(layout.names)):
        raise ValueError(f"class {words[0]} is not one of the {len(layout.names)} named, which count from 0")
    if not all(-_SLACK <= share <= 1 + _SLACK for share in shares):
        raise ValueError("positions and sizes must be shares of the picture, from 0 to 1")
    if len(shares) > 4:
        points = (np.reshape(shares, (-1, 2)).clip(0, 1) * size).astype(np.float32)
        box = [*points.min(axis=0), *points.max(axis=0)]
        return Label(box, int(class_id), cv2.contourArea(points), outline=[points.ravel()])
    x, y, width, height = shares
    if min(width, height) < 0:
        raise ValueError("the box has a negative size")
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    x1, y1, x2, y2 = (min(max(share, 0), 1) * side for share, side in zip(corners, size * 2, strict=True))
    return Label((x1, y1, x2, y2), int(class_id), (x2 - x1) * (y2 - y1), keypoints=keypoints)


def _keypoints(words: list[str], size: Size, count: int, numbers: int) -> list[float]:
    if len(words) != count * numbers:
        raise ValueError(f"`kpt_shape` asks for {count * numbers} numbers after the box, not {len(words)}")
    points = np.reshape(list(map(_number, words)), (count, numbers))
    visible = points[:, 2] if numbers == 3 else (points.min(axis=1) >= 0) & points.any(axis=1)
    return np.column_stack([points[:, :2] * size, visible]).ravel().tolist()


def _number(word: str) -> float:
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{word[:30]!r} is not a number")
