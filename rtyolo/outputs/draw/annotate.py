"""A frame with its boxes on."""

import colorsys
import threading
from functools import cache

from rtyolo.outputs.draw.canvas import Bgr, Canvas
from rtyolo.outputs.draw.overlay import draw_tally
from rtyolo.picture import Picture
from rtyolo.results import Result

_LONGEST_GLIDE_SECONDS = 1.0


@cache
def class_colour(class_id: int) -> Bgr:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(
        (0.38 + class_id * 0.618034) % 1, 0.8, 0.95 - class_id // 5 % 2 / 5
    )
    return round(255 * blue), round(255 * green), round(255 * red)


def annotate(picture: Picture, result: Result | None, seconds_later: float = 0) -> Picture:
    """Draw a result on an upright copy of its frame, or of a later one: tracked boxes then move on."""
    canvas = Canvas(picture)
    if result is None:
        return canvas.picture
    found, boxes = result.detections, result.detections.boxes
    if seconds_later and found.velocities is not None:
        boxes = boxes + found.velocities * min(seconds_later, _LONGEST_GLIDE_SECONDS)
    width, height = canvas.size
    # The best box goes last, on top.
    shown = [
        (box, detection)
        for box, detection in zip(boxes.tolist(), found, strict=True)
        if box[2] >= 0 and box[3] >= 0 and box[0] <= width and box[1] <= height
    ][::-1]
    for box, detection in shown:
        canvas.box(box, class_colour(detection.class_id))
    for box, detection in shown:
        track = f" #{detection.track_id}" if detection.track_id else ""
        text = f"{detection.label}{track} {detection.score:.2f}"
        canvas.label(text, box[0], box[1], class_colour(detection.class_id))
    if result.tally:
        draw_tally(canvas, result.tally)
    return canvas.picture


class Scene:
    """Drawn when first asked for, and once however many outputs ask."""

    def __init__(self, picture: Picture, result: Result | None, seconds_later: float) -> None:
        self._parts = picture, result, seconds_later
        self._drawn: Picture | None = None
        self._lock = threading.Lock()

    @property
    def picture(self) -> Picture:
        with self._lock:
            self._drawn = self._drawn or annotate(*self._parts)
            return self._drawn
