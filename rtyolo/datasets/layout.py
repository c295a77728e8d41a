"""Where a YOLO set keeps its pictures, labels and class names."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rtyolo.errors import SourceError, first_line
from rtyolo.models.text import read_text
from rtyolo.sources.pictures import PICTURE_SUFFIXES

SPLITS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
_HELD_OUT = frozenset(SPLITS["val"] + SPLITS["test"])


class Layout(NamedTuple):
    pictures: list[Path]
    names: tuple[str, ...] = ()
    keypoint_shape: tuple[int, int] | None = None
    """How many keypoints follow a box, and how many numbers each has."""


def find_layout(data: Path, splits: tuple[str, ...]) -> Layout:
    """`data` is a set's YAML file or a folder. It gives the first of `splits` that it has."""
    if (data / "data.yaml").is_file():
        data /= "data.yaml"
    if not data.is_dir():
        config = _read_config(data)
        return Layout(_configured(data, config, splits), _names(data, config), _keypoint_shape(data, config))
    every = _pictures(data)
    pictures = next(filter(None, ([p for p in every if _is_in(p.relative_to(data), s)] for s in splits)), [])
    if (inner := data / "labels" / "data.yaml").is_file():  # As `--labels DATA/labels` leaves it.
        config = _read_config(inner)
        return Layout(pictures, _names(inner, config), _keypoint_shape(inner, config))
    return Layout(pictures)


def label_places(picture: Path) -> list[Path]:
    """Where a picture's labels may be, the usual place first."""
    places = [picture.with_suffix(".txt")]
    parts = list(places[0].absolute().parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
        places.insert(0, Path(*parts))
    return places


def find_names(data: Path) -> Path | None:
    found = [*data.glob("classes.txt"), *sorted(data.glob("*.names")), *data.glob("labels/classes.txt")]
    return next(iter(found), None)


def _is_in(picture: Path, split: str) -> bool:
    folders = set(picture.parent.parts)
    return folders.isdisjoint(_HELD_OUT) if split == "train" else not folders.isdisjoint(SPLITS[split])


def _pictures(folder: Path) -> list[Path]:
    # Unlike Path.rglob, this follows linked folders and passes over hidden files.
    found = (folder / name for name in glob.glob("**/*.*", root_dir=folder, recursive=True))
    return sorted(path for path in found if path.suffix.lower() in PICTURE_SUFFIXES)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text, so a class called `no` or `010` keeps its name.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", None) or first_line(error)
        raise SourceError(f"{path}{line}: not valid YAML ({problem}).") from None
    return config if isinstance(config, dict) else {}


def _names(path: Path, config: dict[str, Any]) -> tuple[str, ...]:
    names = config.get("names", [])
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (isinstance(names, list) and all(name and isinstance(name, str) for name in names)):
        raise SourceError(f"{path}: `names` must be a list, or be numbered from 0 with no gap.")
    return tuple(names)


def _keypoint_shape(path: Path, config: dict[str, Any]) -> tuple[int, int] | None:
    match config.get("kpt_shape"):
        case None:
            return None
        case [str(count), "2" | "3" as numbers] if count.isdecimal() and len(count) < 6:
            return int(count), int(numbers)
    raise SourceError(f"{path}: `kpt_shape` must be [keypoints, 2] or [keypoints, 3].")


def _configured(path: Path, config: dict[str, Any], splits: tuple[str, ...]) -> list[Path]:
    if not (key := next((key for split in splits for key in SPLITS[split] if config.get(key)), None)):
        raise SourceError(f"{path} has no `{splits[0]}`, which says where the pictures are.")
    pictures, root = [], str(config.get("path", ""))
    for entry in map(str, config[key] if isinstance(config[key], list) else [config[key]]):
        if not (place := _locate(path.parent, root, entry)):
            raise SourceError(f"{path}: its `{key}` pictures, {path.parent / root / entry}, don't exist.")
        pictures += _pictures(place) if place.is_dir() else _listed(place, path.parent)
    return pictures


def _listed(listing: Path, folder: Path) -> list[Path]:
    try:
        lines = listing.read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError as error:
        raise SourceError(f"can't read {listing}: {first_line(error)}.") from None
    return [
        _locate(listing.parent, "", line) or _locate(folder, "", line) or listing.parent / line
        for line in filter(None, map(str.strip, lines))
    ]


def _locate(here: Path, root: str, entry: str) -> Path | None:
    """The file or folder that `entry` means, though it may have been written in another folder or machine."""
    root, entry = (os.path.expanduser(text.replace("\\", "/")) for text in (root, entry))

    def places() -> Iterator[Path]:
        yield from (here / root / entry, here / entry)
        parts = Path(root, entry).parts
        for start in range(1, len(parts)):
            # Cut off train/ or val/, and a bare images/ could be another split's, or all of them.
            if any(parts[start - 1] in names for names in SPLITS.values()):
                return
            yield here.joinpath(*parts[start:])

    return next(filter(os.path.exists, places()), None)
