"""From whatever the user names to a Model. Converters are imported only when the cache misses."""

import difflib
import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rtyolo.errors import ModelError
from rtyolo.models.cache import MAX_MODEL_BYTES, Converted, cached, digest
from rtyolo.models.description import METADATA_KEY, Description, Model
from rtyolo.models.families import Evidence, family_named, recognise
from rtyolo.models.recipes import read_recipe, recipe_names
from rtyolo.models.text import read_names, read_text, with_names
from rtyolo.system.paths import shipped

BUNDLED = "bundled"

PlanShapes = Callable[[Path], Any]
"""Opens a TensorRT plan, which takes a GPU and so is the detector's job."""


def load_model(
    model: str | Path | None = None,
    *,
    names: Path | None = None,
    family: str | None = None,
    plan_shapes: PlanShapes | None = None,
) -> Model:
    """`model` is a file, a recipe's name or an hf:// address. None is the bundled model."""
    family = family and family_named(family)
    classes = len(read_names(Path(names))) if names else None
    given = os.fspath(model or BUNDLED)
    _refuse_checkpoint(given)
    if given.lower() in (BUNDLED, *recipe_names()) and not os.path.isfile(given):
        loaded = _named(given.lower())
    elif (path := _locate(given)).suffix.lower() in (".cfg", ".weights"):
        cfg, weights = (
            path if path.suffix.lower() == end else path.with_suffix(end) for end in (".cfg", ".weights")
        )
        if not os.path.lexists(other := weights if path == cfg else cfg):
            raise ModelError(
                f"{path.name} needs {other.name} beside it. Give the cfg and its weights the same name."
            )
        loaded = _darknet(cfg.name, read_text(cfg), weights)
        if not names and cfg.with_suffix(".names").exists():
            names = cfg.with_suffix(".names")
    elif path.suffix.lower() in (".engine", ".plan", ".trt"):
        loaded = _plan(path, family, classes, plan_shapes)
    else:
        loaded = _onnx(path.name, path, family, classes)
    return replace(loaded, description=with_names(loaded.description, Path(names))) if names else loaded


def _refuse_checkpoint(given: str) -> None:
    if (path := Path(given)).suffix.lower() in (".pt", ".pth"):
        source = shlex.quote(path.name if "://" in given else given)
        command = f"yolo export model={source} format=onnx dynamic=True"
        if path.suffix.lower() == ".pth":
            command = f"python tools/export_onnx.py -f EXPERIMENT.py -c {source}"
        raise ModelError(
            f"{path.name} is a PyTorch checkpoint, which can run code when opened. rtyolo opens none. "
            f"Export it with `{command}` and give the ONNX file."
        )


def _locate(given: str) -> Path:
    if given.startswith("hf://"):
        from rtyolo.models.download import from_hub

        return from_hub(given)
    if "://" in given:
        raise ModelError(
            "a model can't be a URL, except hf://OWNER/REPO/FILE. Download it and give the file."
        )
    if not os.path.exists(path := os.path.expanduser(given)):
        near = difflib.get_close_matches(Path(given).stem, recipe_names(), 1, 0.8)
        hint = f"Did you mean {near[0]}?" if near else "`rtyolo models` lists the named ones."
        raise ModelError(f"there is no file or named model {given}. {hint}")
    return Path(path)


def _named(name: str) -> Model:
    if name == BUNDLED:
        return _onnx(name, shipped("engines") / "bundled.onnx")
    from rtyolo.models.download import fetch

    recipe = read_recipe(name)
    path, *weights = fetch(recipe.files)
    if not weights:
        return _onnx(name, path)
    return _darknet(name, recipe.corrected(read_text(path)), weights[0])


def _darknet(name: str, cfg: str, weights: Path) -> Model:
    def convert() -> Converted:
        from rtyolo.models.cfg import parse_cfg
        from rtyolo.models.darknet import Network

        return Network(parse_cfg(cfg, name), name).convert(weights)

    return cached(name, [cfg, digest(weights, MAX_MODEL_BYTES)], convert)


def _onnx(name: str, path: Path, family: str | None = None, classes: int | None = None) -> Model:
    def convert() -> Converted:
        from rtyolo.models import export

        return export.convert(name, path, family, classes)

    # The folder counts because a graph can keep its weights in a file beside it.
    return cached(name, [digest(path, MAX_MODEL_BYTES), path.parent.resolve(), family, classes], convert)


def _plan(path: Path, family: str | None, classes: int | None, plan_shapes: PlanShapes | None) -> Model:
    if plan_shapes is None:
        raise ModelError(
            f"{path.name} is a TensorRT engine. This needs the ONNX file or cfg that it came from."
        )
    checksum, plan = digest(path), plan_shapes(path)
    if METADATA_KEY in plan.metadata:
        description = replace(Description.from_json(plan.metadata[METADATA_KEY]), size=plan.size)
    else:
        evidence = Evidence(path.name, plan.size, plan.outputs, plan.metadata, classes=classes)
        reading = recognise(evidence, family)
        if reading.output:
            raise ModelError(f"{path.name} has other outputs before its boxes. Give rtyolo the ONNX file.")
        description = reading.describe(evidence)
    # A plan's range of sizes may not hold a fitted one, so it runs at the size that it was tuned for.
    return Model(
        path.name, replace(description, size_step=None), path, checksum, plan.any_batch, is_plan=True
    )
