"""rtyolo train"""

import importlib.util
import shlex
from pathlib import Path
from typing import Any

from rtyolo.cli.flags import Parser
from rtyolo.cli.terminal import say
from rtyolo.errors import OutputError, RtyoloError, UsageError
from rtyolo.train.options import TrainOptions


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="COCO JSON, or a folder or YAML file of YOLO labels.")
    add("-o", "--output", type=Path, metavar="FILE", help="The model to write. Default: model.onnx.")
    add("--images", type=Path, metavar="FOLDER", help="A COCO file's pictures, if they aren't beside it.")
    add("--names", type=Path, metavar="FILE", help="Class names for YOLO labels, one a line.")
    add("--resume", action="store_true", help="Go on from the output's checkpoint.")
    add("--overwrite", action="store_true", help="Replace an earlier run's files.")
    parser.add_groups(TrainOptions)


def command(
    data: Path,
    output: Path = Path("model.onnx"),
    images: Path | None = None,
    names: Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Train a YOLOv3 detector on your own pictures, and write it as one ONNX file."""
    recipe = TrainOptions.pick(options)
    checkpoint = _checkpoint_for(output, resume, overwrite)
    if not all(map(importlib.util.find_spec, ("torch", "timm"))):
        raise RtyoloError("training needs PyTorch and timm. In rtyolo's checkout: pip install '.[train]'")

    from rtyolo.datasets.read import read_dataset

    dataset = read_dataset(data, images, names)

    from rtyolo.train.export import export
    from rtyolo.train.loop import Training

    training = Training(dataset, recipe, checkpoint, resume=resume)
    boxes = sum(len(example.boxes) for example in dataset.examples)
    counts = f"pictures {len(dataset.examples):,}, boxes {boxes:,}, classes {len(dataset.names)}"
    say(f"Training on {training.device}: {counts}")
    try:
        training.run()
    except KeyboardInterrupt:
        training.save()
        say(f"Stopped at epoch {training.epochs:.1f} and saved {checkpoint}. Add --resume to go on.")
        return
    export(training.average, training.description, output)
    say(f"Wrote {output} after {training.epochs:.1f} epochs and {training.seconds / 60:.1f} minutes.")
    say(f"Try it: rtyolo run VIDEO -m {shlex.quote(str(output))} --show")


def _checkpoint_for(output: Path, resume: bool, overwrite: bool) -> Path:
    if output.suffix != ".onnx" or output.is_dir():
        raise UsageError(f"--output must be a file that ends in .onnx, not {output}.")
    checkpoint = output.with_suffix(".checkpoint")
    if resume and not checkpoint.exists():
        raise UsageError(f"there is no {checkpoint} to resume from.")
    if not (resume or overwrite):
        if checkpoint.exists():
            raise OutputError(f"{checkpoint} exists. Add --resume to go on, or --overwrite to start again.")
        if output.exists():
            raise OutputError(f"{output} exists. Add --overwrite to replace it.")
    return checkpoint
