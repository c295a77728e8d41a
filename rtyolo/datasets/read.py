"""Reads labels of either kind, as `rtyolo train` and `rtyolo eval` are given them."""

from pathlib import Path

from rtyolo.datasets.coco import read_coco
from rtyolo.datasets.dataset import Dataset
from rtyolo.datasets.yolo import read_yolo
from rtyolo.errors import SourceError, UsageError


def read_dataset(
    data: Path,
    images: Path | None = None,
    names_file: Path | None = None,
    split: str | None = None,
    usual_splits: tuple[str, ...] = ("train",),
    usual_names: tuple[str, ...] = (),
) -> Dataset:
    """Of a YOLO set, this reads `split`, or else the first of `usual_splits` that it has."""
    is_yolo = data.is_dir() or data.suffix.lower() in (".yaml", ".yml")
    if not data.exists():
        raise SourceError(f"{data} doesn't exist.")
    if is_yolo:
        if images:
            raise UsageError(
                "a folder of pictures is for COCO JSON. YOLO labels are found from their pictures."
            )
        return read_yolo(data, names_file, (split,) if split else usual_splits, usual_names)
    if data.suffix.lower() != ".json" and not images:
        raise UsageError(f"{data} is not a .json file, a .yaml file or a folder.")
    if names_file:
        raise UsageError("--names is for YOLO labels. A COCO file names its own classes.")
    if split:
        raise UsageError("--split is for YOLO labels. A COCO file holds one split.")
    return read_coco(data, images)
