"""Labelled pictures, for training and for measuring accuracy, and the reader of COCO's JSON."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtyolo.errors import SourceError, first_line
from rtyolo.geometry import Boxes, Size
from rtyolo.sources.pictures import upright_size

_COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


@dataclass(frozen=True, eq=False)
class Example:
    """One picture and its boxes, in the upright picture's pixels."""

    path: Path
    size: Size
    boxes: Boxes
    class_ids: NDArray[np.int64]
    crowd: NDArray[np.bool_]
    """A box around many objects, or a doubtful one: finding it is neither right nor wrong."""
    areas: NDArray[np.float32]
    """COCO sorts objects into small, medium and large by their outline's area, where it has one."""


@dataclass(frozen=True)
class Dataset:
    names: tuple[str, ...]
    examples: tuple[Example, ...]

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """The same pictures, with only the boxes of these classes, numbered in this order."""
        new_ids = match_classes(self.names, names)

        def renumbered(example: Example) -> Example:
            kept = new_ids[example.class_ids] >= 0
            own = {field: getattr(example, field)[kept] for field in ("boxes", "crowd", "areas")}
            return replace(example, class_ids=new_ids[example.class_ids][kept], **own)

        return Dataset(tuple(names), tuple(map(renumbered, self.examples)))


def coco_spelling(name: str) -> str:
    """VOC and Darknet write `motorbike` for COCO's `motorcycle`, and others write `Cell_phone`."""
    plain = " ".join(name.casefold().replace("_", " ").split())
    return _COCO_SPELLINGS.get(plain, plain)


def match_classes(names: Sequence[str], known: Sequence[str]) -> NDArray[np.int64]:
    """Each name's place in `known`, or -1. An exact match wins over another spelling."""
    exact = {name: index for index, name in enumerate(known)}
    loose = {coco_spelling(name): index for name, index in exact.items()}
    return np.array([exact.get(name, loose.get(coco_spelling(name), -1)) for name in names], np.int64)


def read_coco(path: Path, images: Path) -> Dataset:
    """`images` holds the pictures, at their `file_name` or anywhere below it."""
    document = _read_json(path)
    finder = _Finder(images)
    names: dict[str, int] = {}
    class_ids: dict[Any, int] = {}
    pictures: dict[Any, tuple[Path, Size]] = {}
    rows = defaultdict(list)

    for number, category in enumerate(document["categories"], 1):
        with _reporting(path, "category", number, category):
            _require(category["id"] not in class_ids, "another category has the same id")
            _require(category["name"] not in (None, ""), "its name is empty")
            class_ids[category["id"]] = names.setdefault(str(category["name"]).strip(), len(names))

    for number, image in enumerate(document["images"], 1):
        with _reporting(path, "image", number, image):
            _require(image["id"] not in pictures, "another image has the same id")
            size = upright_size(found := finder.find(str(image["file_name"])))
            stated = Size(int(image.get("width") or size.width), int(image.get("height") or size.height))
            _require(stated == size, f"it is labelled at {stated}, but {found} is {size} when upright")
            pictures[image["id"]] = found, size

    for number, label in enumerate(document["annotations"], 1):
        with _reporting(path, "annotation", number, label):
            _require(label["image_id"] in pictures, f"no image has the id {label['image_id']!r}")
            _require(label["category_id"] in class_ids, f"no category has the id {label['category_id']!r}")
            x, y, width, height = _bbox(label["bbox"], pictures[label["image_id"]][1])
            area, crowd = float(label.get("area") or width * height), int(label.get("iscrowd") or 0)
            row = x, y, x + width, y + height, class_ids[label["category_id"]], crowd, area
            rows[label["image_id"]].append(row)

    examples = []
    for key, (found, size) in pictures.items():
        table = np.array(rows[key], np.float32).reshape(-1, 7)
        examples.append(
            Example(found, size, table[:, :4], table[:, 4].astype(np.int64), table[:, 5] > 0, table[:, 6])
        )
    return Dataset(tuple(names), tuple(examples))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise SourceError(f"can't read {path}: {first_line(error)}.") from None
    except json.JSONDecodeError as error:
        raise SourceError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (ValueError, RecursionError):
        raise SourceError(f"{path} is not JSON in UTF-8.") from None
    for key in ("images", "annotations", "categories"):
        if not (isinstance(document, dict) and isinstance(document.get(key), list) and document[key]):
            raise SourceError(f"{path} has no {key}. COCO labels list images, annotations and categories.")
    return document


def _bbox(given: Any, picture: Size) -> tuple[float, float, float, float]:
    _require(isinstance(given, list) and len(given) == 4, "its bbox is not [x, y, width, height]")
    try:
        x, y, width, height = numbers = tuple(map(float, given))
    except (TypeError, ValueError):
        raise ValueError(f"its bbox {given} is not four numbers") from None
    _require(all(map(math.isfinite, numbers)), f"its bbox {given} is not four numbers")
    _require(min(width, height) >= 0, f"its bbox {given} has a negative size")
    touches = -width <= x <= picture.width and -height <= y <= picture.height
    _require(touches, f"its bbox {given} is outside its {picture} picture")
    return x, y, width, height


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


@contextmanager
def _reporting(path: Path, kind: str, number: int, entry: Any) -> Iterator[None]:
    """JSON is often one long line, so an entry is named by its id."""
    try:
        _require(isinstance(entry, dict), "it is not an object")
        yield
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        which = f"id {entry['id']!r}" if isinstance(entry, dict) and "id" in entry else f"number {number}"
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise SourceError(f"{path}, {kind} {which}: {problem}.") from None


class _Finder:
    """Tools write a `file_name` with the folders of the machine that made it, or with none."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise SourceError(f"{folder} is not a folder of pictures.")
        self._folder = folder
        self._below: dict[str, list[Path]] = defaultdict(list)

    def find(self, file_name: str) -> Path:
        direct = self._folder / file_name.replace("\\", "/")
        if direct.is_file():
            return direct
        if not self._below:
            for path in self._folder.rglob("*"):
                self._below[path.name].append(path)
        found = self._below[direct.name]
        _require(bool(found), f"{file_name} is not in {self._folder}")
        _require(len(found) == 1, f"{self._folder} holds {len(found)} files called {direct.name}")
        return found[0]
