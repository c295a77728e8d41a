"""YOLO text labels: a file for each picture, with `class x y width height` on each line."""

import glob
import logging
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rtyolo.datasets.coco import Dataset, Example
from rtyolo.errors import SourceError, first_line
from rtyolo.models.text import read_names, read_text
from rtyolo.sources.pictures import PICTURE_SUFFIXES, upright_size

log = logging.getLogger("rtyolo")

_HELD_OUT = frozenset({"val", "valid", "validation", "test"})
_SLACK = 0.01
"""Labelling tools let a box stray a little past the picture's edge."""


def read_yolo(data: Path, names_file: Path | None = None) -> Dataset:
    """`data` is a dataset's YAML file or a folder. Pictures kept for validation or testing are left out."""
    config = data / "data.yaml" if (data / "data.yaml").is_file() else data
    names: tuple[str, ...] = ()
    if config.is_dir():
        pictures = [
            path for path in _pictures(data) if _HELD_OUT.isdisjoint(path.relative_to(data).parent.parts)
        ]
    else:
        names, pictures = _read_config(config)
    if not pictures:
        raise SourceError(f"{data} has no pictures to train on.")
    if names_file or not names:
        names = read_names(names_file or _find_names(data))
    if not names:
        raise SourceError(f"{names_file or data} names no class.")

    labels = [_label_file(picture) for picture in pictures]
    if not any(labels):
        raise SourceError(f"no picture has a label file: {pictures[0]} needs a .txt beside it or in labels/.")
    if missing := labels.count(None):
        log.warning("%d of %d pictures have no label file, and are taught as empty.", missing, len(labels))
    return Dataset(names, tuple(_example(*pair, len(names)) for pair in zip(pictures, labels, strict=True)))


def _pictures(folder: Path) -> list[Path]:
    # Unlike Path.rglob, this follows linked folders and passes over hidden files.
    found = (folder / name for name in glob.glob("**/*.*", root_dir=folder, recursive=True))
    return sorted(path for path in found if path.suffix.lower() in PICTURE_SUFFIXES)


def _find_names(data: Path) -> Path:
    found = [*data.glob("classes.txt"), *sorted(data.glob("*.names")), *data.glob("labels/classes.txt")]
    if not found and (coco := sorted(data.glob("*.json"))):
        raise SourceError(f"{data} has no classes.txt for YOLO labels. For COCO labels, train on {coco[0]}.")
    if not found:
        raise SourceError(f"{data} has no classes.txt or .names file. Give the class names with --names.")
    return found[0]


def _read_config(path: Path) -> tuple[tuple[str, ...], list[Path]]:
    try:
        # BaseLoader keeps every value as text, so a class called `no` or `010` keeps its name.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", None) or first_line(error)
        raise SourceError(f"{path}{line}: not valid YAML ({problem}).") from None
    if not (isinstance(config, dict) and config.get("train")):
        raise SourceError(f"{path} has no `train`, which says where the pictures are.")
    entries = config["train"] if isinstance(config["train"], list) else [config["train"]]
    root = str(config.get("path", ""))
    pictures = [picture for entry in entries for picture in _listed(path, root, str(entry))]
    return _config_names(path, config.get("names", [])), pictures


def _config_names(path: Path, names: Any) -> tuple[str, ...]:
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (isinstance(names, list) and all(name and isinstance(name, str) for name in names)):
        raise SourceError(f"{path}: `names` must be a list, or be numbered from 0 with no gap.")
    return tuple(names)


def _listed(config: Path, root: str, entry: str) -> list[Path]:
    """The pictures in a folder, or in a text file that lists them."""
    # `path` often belongs to another machine, and Roboflow writes ../train for the folder beside the file.
    here, entry = config.parent, entry.replace("\\", "/")
    places = (here / os.path.expanduser(root) / entry, here / entry, here / entry.removeprefix("../"))
    if not (place := next(filter(Path.exists, places), None)):
        raise SourceError(f"{config}: its `train` pictures, {places[0]}, don't exist.")
    if place.is_dir():
        return _pictures(place)
    lines = place.read_text("utf-8-sig", "replace").splitlines()
    return [place.parent / line.strip() for line in lines if line.strip()]


def _label_file(picture: Path) -> Path | None:
    places = [picture.with_suffix(".txt")]
    parts = list(places[0].absolute().parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
        places.insert(0, Path(*parts))
    return next(filter(Path.is_file, places), None)


def _example(picture: Path, labels: Path | None, classes: int) -> Example:
    size, rows = upright_size(picture), []
    for number, line in enumerate(read_text(labels).split("\n") if labels else (), 1):
        try:
            if words := line.partition("#")[0].split():
                rows.append(_row(words, classes))
        except ValueError as error:
            raise SourceError(f"{labels}, line {number}: {error}.") from None
    table = np.array(rows, np.float32).reshape(-1, 5)
    boxes = table[:, 1:].clip(0, 1) * np.array([*size, *size], np.float32)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return Example(picture, size, boxes, table[:, 0].astype(np.int64), np.zeros(len(rows), bool), areas)


def _row(words: list[str], classes: int) -> tuple[float, ...]:
    """The class and corners of a box, or of the box around an outline."""
    if len(words) < 5 or len(words) % 2 == 0:
        raise ValueError(f"expected 5 numbers between spaces, class x y width height, but found {len(words)}")
    class_id, *shares = map(_number, words)
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"class {words[0]} is not one of the {classes} named, which count from 0")
    if not all(-_SLACK <= share <= 1 + _SLACK for share in shares):
        raise ValueError("positions and sizes must be shares of the picture, from 0 to 1")
    if len(shares) > 4:
        return class_id, min(shares[::2]), min(shares[1::2]), max(shares[::2]), max(shares[1::2])
    x, y, width, height = shares
    if min(width, height) < 0:
        raise ValueError("the box has a negative size")
    return class_id, x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _number(word: str) -> float:
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{word[:30]!r} is not a number")
