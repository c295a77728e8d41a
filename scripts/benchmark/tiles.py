"""--tiles on walls of photographs: against the same photographs one by one, and against InferenceSlicer.

It reads coco/, beside the models' folder.
"""

import json
import subprocess
from pathlib import Path

from faster_coco_eval import COCO, COCOeval_faster

from harness.support import RTYOLO

from .bench import Bench, Timed, heading, row
from .side_by_side import _compared, _python
from .walls import write_walls


def run(bench: Bench) -> None:
    coco, model = bench.models.parent / "coco", bench.models / "yolov8n.onnx"
    labels = write_walls(coco / "annotations.json", coco / "images", bench.scratch / "walls")
    accuracy(labels, coco / "images", model)
    speed(bench, labels, model)


def accuracy(labels: Path, photographs: Path, model: Path) -> None:
    def ap50(*arguments: object) -> float:
        command = [*RTYOLO, "eval", *arguments, "-m", model, "--device", "cpu", "--json"]
        return json.loads(subprocess.check_output(list(map(str, command))))["ap50"]

    alone = ap50(labels.with_name("alone.json"), photographs)
    heading(f"{model.stem} on", "AP50", "share", "target")
    row("the photographs one by one", f"{alone:.3f}", "", "")
    for name, flags, target in (("walls", (), ""), ("walls, --tiles auto", ("--tiles", "auto"), "90%")):
        found = ap50(labels, labels.parent, *flags)
        row(name, f"{found:.3f}", f"{found / alone:.0%}", target)


def speed(bench: Bench, labels: Path, model: Path) -> None:
    pair = (
        [_python(bench, "ultralytics"), Path(__file__).parent / "peers/slicer_loop.py", model, labels.parent],
        [*RTYOLO, "run", labels.parent, "-m", model, "--device", "cpu", "--tiles", "auto", "--jsonl", "-"],
    )
    turns = [[bench.time(*command) for command in pair] for _ in range(min(bench.runs, 3))]
    theirs, ours = map(list, zip(*turns, strict=True))
    heading("work", "InferenceSlicer", "rtyolo", "ratio", "target")
    row("walls a second", *_compared(theirs, ours, "fps", 2), "2x")
    row(
        "AP50 of those boxes, above 0.25",
        *(f"{_ap50(side[0], labels):.3f}" for side in (theirs, ours)),
        "",
        "",
    )


def _ap50(run: Timed, labels: Path) -> float:
    truth = COCO(json.loads(labels.read_text()))
    categories, found = sorted(truth.cats), []
    for wall, line in enumerate((line for line in run.records if "detections" in line), 1):
        for each in line["detections"]:
            x1, y1, x2, y2 = each["box"]
            ids = {"image_id": wall, "category_id": categories[each["class_id"]]}
            found.append(ids | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": each["score"]})
    scoring = COCOeval_faster(truth, truth.loadRes(found), "bbox", print_function=lambda *_: None)
    scoring.run()
    return float(scoring.stats[1])
