"""A model is an ONNX graph plus a description of what goes in and what comes out."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from rtyolo.errors import ModelError
from rtyolo.geometry import Placement, Size

METADATA_KEY = "rtyolo"
"""Where an ONNX file that rtyolo wrote keeps its description."""

FORMAT = 2
"""Format 1 has no `task` or `extra_shape`, and is still what a plain detector is written in."""

Precision = Literal["fp32", "fp16", "int8"]


class Layout(StrEnum):
    """What the graph's outputs hold. Coordinates are in network pixels unless they are raw."""

    DARKNET = "darknet"  # for each head, raw [batch, anchors * (5 + classes), rows, columns]
    YOLOV5 = "yolov5"  # [batch, boxes, 5 + classes]: cx, cy, w, h, objectness, class scores
    YOLOV8 = "yolov8"  # [batch, 4 + classes, boxes]: cx, cy, w, h, class scores
    YOLOX = "yolox"  # as YOLOV5, but x and y are offsets in a cell and w and h are logs, in strides
    FINAL = "final"  # [batch, boxes, 6]: x1, y1, x2, y2, score, class; needs no NMS


class Task(StrEnum):
    """What a box comes with. These extra values are the last of its fields, in YOLOV5, YOLOV8 and FINAL."""

    DETECT = "detect"
    SEGMENT = (
        "segment"  # a weight for each prototype in the second output, [batch, prototypes, rows, columns]
    )
    POSE = "pose"  # for each keypoint, x and y in network pixels and perhaps a score
    OBB = "obb"  # an angle in radians, from x towards y; FINAL's box is then cx, cy, w, h


@dataclass(frozen=True)
class Head:
    """One grid of predictions. A DARKNET graph has an output for each; YOLOX has its cells in this order."""

    stride: int
    anchors: tuple[tuple[float, float], ...] = ()
    scale_x_y: float = 1.0
    new_coords: bool = False


@dataclass(frozen=True)
class Description:
    """The network takes [batch, 3, height, width] holding `scale` times each 0-255 value."""

    size: Size
    names: tuple[str, ...]
    heads: tuple[Head, ...] = ()
    layout: Layout = Layout.DARKNET
    size_step: int | None = None
    """The graph takes any size whose sides are multiples of this; None if it takes only `size`."""
    channels: Literal["rgb", "bgr"] = "rgb"
    scale: float = 1 / 255
    pad: int = 128
    placement: Placement = Placement.CENTRE
    multi_label: bool = True
    """Whether a box is kept for every class that passes, or only for its best."""
    task: Task = Task.DETECT
    extra_shape: tuple[int, ...] = ()
    """Of a box's extra values: (prototypes,), (keypoints, 2 or 3), or (1,) for an angle."""

    @property
    def extra(self) -> int:
        """How many extra values a box has."""
        return math.prod(self.extra_shape) if self.extra_shape else 0

    def to_json(self) -> str:
        fields = {"format": FORMAT, **asdict(self)}
        if self.task is Task.DETECT:
            del fields["task"], fields["extra_shape"]
            fields["format"] = 1
        return json.dumps(fields)

    @classmethod
    def from_json(cls, text: str) -> Description:
        try:
            fields = json.loads(text)
            if (found := fields.pop("format")) > FORMAT:
                raise ModelError(f"the model is in format {found}, newer than {FORMAT}. Upgrade rtyolo.")
            heads = (head | {"anchors": tuple(map(tuple, head["anchors"]))} for head in fields["heads"])
            typed = {
                "size": Size(*fields["size"]),
                "names": tuple(fields["names"]),
                "heads": tuple(Head(**head) for head in heads),
                "layout": Layout(fields["layout"]),
                "placement": Placement(fields["placement"]),
                "task": Task(fields.get("task", Task.DETECT)),
                "extra_shape": tuple(fields.get("extra_shape", ())),
            }
            return cls(**fields | typed)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"the model's description is damaged ({error!r}).") from None


@dataclass(frozen=True)
class Model:
    """A model ready for either device."""

    name: str
    """For people: a file's or a recipe's name."""
    description: Description
    path: Path
    """An ONNX graph with one float32 input and float32 outputs, or a ready TensorRT plan if `is_plan`."""
    digest: str
    """Changes whenever the file's content does; caches are keyed by it."""
    any_batch: bool = True
    """False if the graph takes one picture at a time."""
    is_plan: bool = False
