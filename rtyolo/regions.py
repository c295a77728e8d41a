"""Lines and zones, as people describe them, and the counts made at them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

from rtyolo.errors import UsageError

XY = tuple[float, float]
Counts = Mapping[str, int]
"""By label. A label with no count is left out."""

MAX_POINTS = 100
MAX_COORDINATE = 100_000


@dataclass(frozen=True, init=False)
class Region:
    name: str
    points: tuple[XY, ...]
    relative: bool
    """Whether the points are fractions of the picture's width and height, or pixels."""

    kind: ClassVar[str]
    form: ClassVar[str]

    def __init__(self, name: str, points: str | Iterable[Any]) -> None:
        """`points` are pixels, percentages such as "50%", or fractions; in pairs, flat, or as text."""
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise UsageError(f"{name!r} is not a name for a {self.kind}. Write {self.form}.")
        object.__setattr__(self, "name", name.strip())
        try:
            numbers, relative = _coordinates(points)
            outline = self._outline(list(zip(numbers[::2], numbers[1::2], strict=True)))
        except UsageError as error:
            raise UsageError(f"{self.name!r} {error} Write {self.form}.") from None
        object.__setattr__(self, "points", tuple(outline))
        object.__setattr__(self, "relative", relative)

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Read "NAME=X1,Y1,X2,Y2"."""
        if isinstance(given, cls):
            return given
        if not isinstance(given, str) or "=" not in given:
            raise UsageError(f"{given!r} is not a {cls.kind}. Write {cls.form}.")
        name, _, points = given.rpartition("=")
        return cls(name, points)

    @classmethod
    def several(cls, given: Any) -> tuple[Self, ...]:
        """Read one, a list, or a table of names and points."""
        if isinstance(given, Mapping):
            given = [cls(name, points) for name, points in given.items()]
        found = tuple(map(cls.parse, given if isinstance(given, list | tuple | set | frozenset) else [given]))
        names = [region.name for region in found]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(f"two {cls.kind}s are named {repeated!r}.")
        return found

    def in_pixels(self, size: tuple[int, int], first_size: tuple[int, int]) -> tuple[XY, ...]:
        """Pixels refer to a source's first frame, so they stay in place if its resolution changes."""
        unit = (1, 1) if self.relative else first_size
        return tuple((x * size[0] / unit[0], y * size[1] / unit[1]) for x, y in self.points)

    def _outline(self, points: list[XY]) -> list[XY]:
        raise NotImplementedError


class Line(Region):
    """Counts crossings. "in" is to the right of the way from the first point to the second."""

    kind = "line"
    form = "NAME=X1,Y1,X2,Y2"

    def _outline(self, points: list[XY]) -> list[XY]:
        if len(points) != 2:
            raise UsageError(f"has {2 * len(points)} numbers, not 4.")
        if math.dist(*points) < 1e-6:
            raise UsageError("has both ends in one place.")
        return points


class Zone(Region):
    """Counts what is inside a polygon, or a rectangle given by two opposite corners."""

    kind = "zone"
    form = "NAME=X1,Y1,X2,Y2,X3,Y3,..."

    def _outline(self, points: list[XY]) -> list[XY]:
        if len(points) == 2:
            (x1, y1), (x2, y2) = points
            points = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
        edges = list(zip(points, points[1:] + points[:1], strict=True))
        for (a, b), (c, d) in combinations(edges, 2):
            if turn(a, b, c) * turn(a, b, d) < 0 and turn(c, d, a) * turn(c, d, b) < 0:
                raise UsageError("crosses itself: its corners must go round it in order.")
        if abs(sum(turn(points[0], a, b) for a, b in edges)) < 1e-9:
            raise UsageError("encloses nothing.")
        return points


class Area(Zone):
    """Where objects are ignored. It needs no name."""

    kind = "area"
    form = "X1,Y1,X2,Y2 or X1,Y1,X2,Y2,X3,Y3,..."

    @classmethod
    def parse(cls, given: Any) -> Self:
        named = isinstance(given, cls) or (isinstance(given, str) and "=" in given)
        return super().parse(given) if named else cls("area", given)

    @classmethod
    def several(cls, given: Any) -> tuple[Self, ...]:
        if isinstance(given, Mapping):
            given = list(given.values())
        listed = isinstance(given, list | tuple) and not (given and _is_coordinate_or_pair(given[0]))
        return tuple(map(cls.parse, given if listed else [given]))


def _is_coordinate_or_pair(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return len(item) == 2 and not any(isinstance(part, list | tuple) for part in item)
    return isinstance(item, Real) or (isinstance(item, str) and not re.search(r"[,;\s]", item.strip()))


def foot(box: Sequence[float], picture: tuple[int, int]) -> XY:
    """Where an object is: the middle of its box's bottom edge.

    Feet that the frame cuts off stay just inside it, and so inside a zone that runs along its edge.
    """
    x1, _, x2, y2 = box
    return (x1 + x2) * 0.5, y2 if y2 < (lowest := picture[1] - 1.0) else lowest


def turn(a: XY, b: XY, point: XY) -> float:
    """The point's distance to the right of the way from a to b, as a picture shows it, times that length."""
    return (b[0] - a[0]) * (point[1] - a[1]) - (b[1] - a[1]) * (point[0] - a[0])


def _coordinates(points: Any) -> tuple[list[float], bool]:
    """The numbers, and whether they are fractions of the picture."""
    if isinstance(points, str) or not isinstance(points, Iterable):
        words = re.sub(r"[,;()\[\]]", " ", str(points).replace(" %", "%")).split()
    else:
        rows = (row if isinstance(row, Iterable) and not isinstance(row, str) else [row] for row in points)
        words = [str(item).strip() for row in rows for item in row]
    if len(words) > 2 * MAX_POINTS:
        raise UsageError(f"is past the limit of {MAX_POINTS} points.")
    numbers = [_number(word) for word in words]
    if len(numbers) % 2:
        raise UsageError(f"has {len(numbers)} numbers, which don't make pairs.")
    percent = {word.endswith("%") for word, number in zip(words, numbers, strict=True) if number}
    if len(percent) > 1:
        raise UsageError("mixes pixels and percentages.")
    if True in percent:
        return [number / 100 for number in numbers], True
    return numbers, all(0 <= number <= 1 for number in numbers)


def _number(word: str) -> float:
    with suppress(ValueError):
        if abs(number := float(word.removesuffix("%"))) <= MAX_COORDINATE:
            return number
    raise UsageError(f"has {word!r} where a coordinate should be.")


class LineCount(NamedTuple):
    name: str
    points: tuple[XY, ...]
    """In the picture's pixels."""
    crossings: Mapping[str, Counts]
    """For "in" and for "out", since the start."""


class ZoneCount(NamedTuple):
    name: str
    points: tuple[XY, ...]
    """In the picture's pixels."""
    counts: Counts
    """The boxes of this frame that are inside."""


@dataclass(frozen=True)
class Tally:
    """One source's counts at one moment. It never changes; a new one is made when they do."""

    lines: Mapping[str, LineCount]
    zones: Mapping[str, ZoneCount]

    def to_record(self) -> dict[str, Any]:
        return {
            "lines": {name: line.crossings for name, line in self.lines.items()},
            "zones": {name: zone.counts for name, zone in self.zones.items()},
        }

    def describe(self) -> list[str]:
        """A row for each line and zone, for people."""
        rows = [
            f"{name}: in {_spell(line.crossings['in'])}, out {_spell(line.crossings['out'])}"
            for name, line in self.lines.items()
        ]
        return rows + [f"{name}: inside {_spell(zone.counts)}" for name, zone in self.zones.items()]


def _spell(counts: Counts) -> str:
    by_label = ", ".join(f"{count} {label}" for label, count in sorted(counts.items()))
    return f"{sum(counts.values())} ({by_label})" if counts else "0"
