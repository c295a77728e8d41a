"""rtyolo eval"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rtyolo.cli.flags import Parser
from rtyolo.cli.terminal import printable
from rtyolo.settings.boxes import BoxOptions
from rtyolo.settings.model import DetectorOptions

if TYPE_CHECKING:
    from rtyolo.datasets.evaluate import Accuracy
    from rtyolo.datasets.precision import Precision

SPLITS = ("val", "test", "train")


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="COCO JSON, or a folder or YAML file of YOLO labels.")
    add("folder", type=Path, nargs="?", default=None, metavar="[IMAGES]", help="The same as --images.")
    add("--images", type=Path, metavar="FOLDER", help="A COCO file's pictures, if they aren't beside it.")
    add("--split", choices=SPLITS, help="The part of a YOLO set to score. Default: the first that it has.")
    add("--per-class", action="store_true", help="Add a row for each class.")
    add("--json", dest="as_json", action="store_true", help="Print every figure as JSON.")
    parser.add_groups(DetectorOptions, BoxOptions, conf="0.005")


def command(
    data: Path,
    folder: Path | None = None,
    images: Path | None = None,
    split: str | None = None,
    per_class: bool = False,
    as_json: bool = False,
    **options: Any,
) -> None:
    """Measure a model's COCO average precision on labelled pictures."""
    from rtyolo.datasets.evaluate import evaluate
    from rtyolo.datasets.read import read_dataset
    from rtyolo.detect.detector import Detector

    with Detector(**options) as detector:
        dataset = read_dataset(data, images or folder, None, split, SPLITS, detector.names)
        accuracy = evaluate(detector, dataset)
    device = "cpu" if detector.gpu is None else f"cuda:{detector.gpu}"
    if as_json:
        setting = {"size": str(detector.size), "device": device, "precision": detector.precision}
        boxes = {"conf": detector.box_options.conf, "iou": detector.box_options.iou}
        print(json.dumps({"model": detector.model.name, **setting, **boxes, **asdict(accuracy)}, indent=2))
        return
    print(f"{detector.model.name} at {detector.size}, {detector.precision} on {device}")
    _report(accuracy, per_class)


def _report(accuracy: "Accuracy", per_class: bool) -> None:
    classes = accuracy.classes
    boxes = sum(own.boxes for own in classes.values())
    left_out = f" of the {len(classes) + len(accuracy.left_out)} labelled" if accuracy.left_out else ""
    print(f"pictures {accuracy.pictures:,}, boxes {boxes:,}, classes {len(classes)}{left_out}")
    parts = {"boxes": accuracy, "masks": accuracy.masks, "keypoints": accuracy.keypoints}
    scored = {title: part for title, part in parts.items() if part}
    for title, part in scored.items():
        print(f"\n{title}" if len(scored) > 1 else "")
        _report_part(part, per_class)


def _report_part(part: "Precision", per_class: bool) -> None:
    if per_class:
        width = max(map(len, [*part.classes, "class"]))
        print(f"{'class':<{width}}   boxes     AP   AP50")
        for name, own in part.classes.items():
            print(f"{printable(name):<{width}} {own.boxes:>7,}  {own.ap:.3f}  {own.ap50:.3f}")
        print()
    print(f"AP {part.ap:.3f}   AP50 {part.ap50:.3f}   AP75 {part.ap75:.3f}")
    sizes = {"small": part.ap_small, "medium": part.ap_medium, "large": part.ap_large}
    if known := [f"{size} {ap:.3f}" for size, ap in sizes.items() if ap is not None]:
        print("AP by size: " + ", ".join(known))
