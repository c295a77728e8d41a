"""Where detections in still pictures are written as labels."""

from dataclasses import dataclass

from rtyolo.settings import values
from rtyolo.settings.group import Options, option


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """Labels"""

    labels: str | None = option(
        None, values.text, "PATH", "Label still pictures: YOLO text in a folder, or COCO in a .json file."
    )
