"""Which model runs, and where."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rtyolo.errors import UsageError
from rtyolo.settings import values
from rtyolo.settings.group import Options, option

if TYPE_CHECKING:
    from rtyolo.geometry import Size
    from rtyolo.models.description import Model, Precision

MOST_TILES = 16


def _model(value: Any) -> Any:
    return value if hasattr(value, "description") else values.text(value)


def _tiles(value: Any) -> Any:
    if str(value).strip().lower() == "auto":
        return "auto"
    with suppress(UsageError):
        # A bare number could be a count or a size in pixels.
        if not str(value).strip().isdecimal() and max(grid := values.size(value)) <= MOST_TILES:
            return grid
    raise UsageError(f"{value!r} is not auto, or COLUMNSxROWS such as 3x2, with up to {MOST_TILES} of each.")


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(Options):
    """Model"""

    model: str | Path | Model | None = option(
        None,
        _model,
        "MODEL",
        "A Darknet cfg, an ONNX file, a TensorRT engine, a name from `rtyolo models` or hf://OWNER/REPO/FILE."
        " Without it, the small bundled model.",
        short="-m",
    )
    names: Path | None = option(None, values.path, "FILE", "Class names, one on each line.")
    family: str | None = option(None, values.text, "NAME", "Settles an ONNX file that can be read two ways.")
    device: str = option("auto", values.devices, "DEVICE", "auto, cpu, cuda, cuda:N, or cuda:0,cuda:1.")
    precision: Precision | None = option(
        None, values.choice("fp32", "fp16", "int8"), "KIND", "fp32, fp16 or int8. A GPU defaults to fp16."
    )
    size: Size | None = option(None, values.input_size, "WxH", "The network's input size.")
    resize: str = option("letterbox", values.choice("letterbox", "stretch"), "HOW", "letterbox or stretch.")
    tiles: Size | Literal["auto"] | None = option(
        None, _tiles, "GRID", "Also look in overlapping tiles, for small objects: COLUMNSxROWS or auto."
    )
