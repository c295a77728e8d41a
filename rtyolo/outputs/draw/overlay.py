"""Draws lines and zones, with their counts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from rtyolo.regions import XY, LineCount, Tally

if TYPE_CHECKING:
    from rtyolo.outputs.draw.canvas import Canvas

LINE = (0, 214, 255)
EMPTY_ZONE = (190, 130, 90)
OCCUPIED_ZONE = (255, 214, 64)

ARROW = 0.05
"""Its length, as a share of the picture's shorter side."""


def draw_tally(canvas: Canvas, tally: Tally) -> None:
    for zone in tally.zones.values():
        colour = OCCUPIED_ZONE if zone.counts else EMPTY_ZONE
        canvas.line(zone.points, colour, closed=True)
        canvas.label(f"{zone.name}: {sum(zone.counts.values())}", *_top(zone.points), colour)
    for line in tally.lines.values():
        canvas.line(line.points, LINE)
        _draw_way_in(canvas, line)
        inward, outward = (sum(line.crossings[direction].values()) for direction in ("in", "out"))
        canvas.label(f"{line.name}: in {inward}, out {outward}", *_top(line.points), LINE)


def _draw_way_in(canvas: Canvas, line: LineCount) -> None:
    """An arrow from the line's middle."""
    (x1, y1), (x2, y2) = line.points
    scale = ARROW * min(canvas.size) / math.dist(*line.points)
    dx, dy = (x2 - x1) * scale, (y2 - y1) * scale

    def at(along: float, inward: float) -> XY:
        return (x1 + x2) / 2 + along * dx - inward * dy, (y1 + y2) / 2 + along * dy + inward * dx

    canvas.line([at(0, 0), at(0, 1)], LINE)
    canvas.line([at(-0.3, 0.6), at(0, 1), at(0.3, 0.6)], LINE)


def _top(points: tuple[XY, ...]) -> tuple[int, int]:
    x, y = min(points, key=lambda point: point[::-1])
    return round(x), round(y)
