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


def add_arguments(parser: Parser) -> None:
    parser.add_argument("annotations", type=Path, metavar="ANNOTATIONS", help="Labels, as COCO JSON.")
    parser.add_argument("images", type=Path, metavar="IMAGES", help="The folder that holds their pictures.")
    parser.add_argument("--per-class", action="store_true", help="Add a row for each class.")
    parser.add_argument("--json", dest="as_json", action="store_true", help="Print every figure as JSON.")
    parser.add_groups(DetectorOptions, BoxOptions, conf="0.005")


def command(
    annotations: Path, images: Path, per_class: bool = False, as_json: bool = False, **options: Any
) -> None:
    """Measure a model's COCO average precision on labelled pictures."""
    from rtyolo.datasets.coco import read_coco
    from rtyolo.datasets.evaluate import evaluate
    from rtyolo.detect.detector import Detector

    with Detector(**options) as detector:
        accuracy = evaluate(detector, read_coco(annotations, images))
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
    print(f"pictures {accuracy.pictures:,}, boxes {boxes:,}, classes {len(classes)}{left_out}\n")
    if per_class:
        width = max(map(len, [*classes, "class"]))
        print(f"{'class':<{width}}   boxes     AP   AP50")
        for name, own in classes.items():
            print(f"{printable(name):<{width}} {own.boxes:>7,}  {own.ap:.3f}  {own.ap50:.3f}")
        print()
    print(f"AP {accuracy.ap:.3f}   AP50 {accuracy.ap50:.3f}   AP75 {accuracy.ap75:.3f}")
    sizes = {"small": accuracy.ap_small, "medium": accuracy.ap_medium, "large": accuracy.ap_large}
    print("AP by size: " + ", ".join(f"{size} {ap:.3f}" for size, ap in sizes.items() if ap is not None))
