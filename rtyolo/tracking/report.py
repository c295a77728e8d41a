"""Adds up the crossings and visits in JSON Lines, by period, source, region and class."""

from __future__ import annotations

import fileinput
import json
import logging
import os
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from rtyolo.errors import SourceError, first_line

log = logging.getLogger("rtyolo")

_DWELL = "total_seconds", "mean_seconds", "longest_seconds"
COLUMNS = "start", "source", "kind", "name", "class", "in", "out", "visits", *_DWELL
Row = list[str | float]


class _Key(NamedTuple):
    live: bool
    start: int
    """A POSIX timestamp for a live source; seconds into a video."""
    source: str
    kind: str
    name: str
    label: str


@dataclass(slots=True)
class _Sums:
    inward: int = 0
    outward: int = 0
    visits: int = 0
    exits: int = 0
    seconds: float = 0
    longest: float = 0


class Report:
    def __init__(self, period_seconds: int = 3600, zone: tzinfo = UTC) -> None:
        self._period, self._zone = period_seconds, zone
        self._sums: defaultdict[_Key, _Sums] = defaultdict(_Sums)
        self._open_visits: dict[tuple[str, str, int], _Key] = {}
        self._occupied: set[tuple[str, str]] = set()

    def read(self, paths: Iterable[str]) -> None:
        """Files, which may be gzipped, or "-" for standard input. One that is named twice is read once."""
        for path in {os.path.realpath(path): path for path in paths}.values():
            try:
                with (
                    nullcontext(sys.stdin.buffer)
                    if path == "-"
                    else fileinput.hook_compressed(path, "rb") as lines
                ):
                    self._read(lines, path)
            except (OSError, EOFError, zlib.error) as error:
                raise SourceError(f"can't read {path}: {first_line(error)}.") from None
        visited = {(key.source, key.name) for key in self._sums if key.kind == "zone"}
        for source, name in sorted(self._occupied - visited):
            log.warning(
                "%s: the zone %r has no enter or exit events, so its visits are unknown.", source, name
            )

    def rows(self) -> Iterator[Row]:
        for key, sums in sorted(self._sums.items()):
            row: Row = [self._start(key), _text(key.source), key.kind, _text(key.name), _text(key.label)]
            if key.kind == "line":
                yield [*row, sums.inward, sums.outward, "", "", "", ""]
            elif sums.exits:
                dwell = sums.seconds, sums.seconds / sums.exits, sums.longest
                yield [*row, "", "", sums.visits, *(round(seconds, 2) for seconds in dwell)]
            else:
                yield [*row, "", "", sums.visits, "", "", ""]

    def _read(self, lines: Iterable[bytes], path: str) -> None:
        damaged, whole = [], False
        for number, line in enumerate(lines, 1):
            # Nearly every line is a frame's detections, which are not worth parsing.
            if not line.strip() or (whole and b'"event"' not in line):
                continue
            # A run that was killed leaves half a line, and the next run's first may follow on from it.
            start = max(line.rfind(b'{"source"'), 0)
            try:
                self._add(json.loads(line[start:].decode()))
                whole = True
            except (ValueError, KeyError, TypeError, OverflowError):
                damaged.append(number)
            if b'"event"' in line[:start]:
                damaged.append(number)
            if not whole and len(damaged) > 10:
                break
        if damaged and not whole:
            raise SourceError(f"{path} is not JSON Lines from rtyolo, in UTF-8. Write it with --jsonl.")
        if damaged:
            log.warning(
                "%s: passed over %d damaged line(s), the first at line %d.", path, len(damaged), damaged[0]
            )

    def _add(self, record: dict[str, Any]) -> None:
        source, event = str(record["source"]), record.get("event")
        if event == "crossing":
            inward = {"in": 1, "out": 0}[record["direction"]]
            sums = self._sums[self._key(record, "line")]
            sums.inward, sums.outward = sums.inward + inward, sums.outward + 1 - inward
        elif event == "enter":
            key = self._open_visits[source, record["zone"], record["track_id"]] = self._key(record, "zone")
            self._sums[key].visits += 1
        elif event == "exit":
            # A visit belongs to the period in which it began, even if that is in another file.
            seconds = float(record["seconds"])
            begun = self._open_visits.pop((source, record["zone"], record["track_id"]), None)
            sums = self._sums[begun or self._key(record, "zone", seconds)]
            sums.exits, sums.seconds = sums.exits + 1, sums.seconds + seconds
            sums.longest = max(sums.longest, seconds)
        elif event == "occupancy" and record["counts"]:
            self._occupied.add((source, str(record["zone"])))

    def _key(self, record: dict[str, Any], kind: str, seconds_before: float = 0) -> _Key:
        if live := "utc" in record:
            when = (datetime.fromisoformat(record["utc"]) - timedelta(0, seconds_before)).astimezone(
                self._zone
            )
            # By the wall clock, so that a day starts at midnight. `fold` marks an hour that comes twice.
            late = (when.replace(tzinfo=None) - datetime.min) % timedelta(0, self._period)
            start = int((when - late).replace(fold=when.fold).timestamp())
        else:
            start = int(max(record["time"] - seconds_before, 0) // self._period) * self._period
        return _Key(live, start, str(record["source"]), kind, str(record[kind]), str(record["label"]))

    def _start(self, key: _Key) -> str:
        if key.live:
            return datetime.fromtimestamp(key.start, self._zone).isoformat().replace("+00:00", "Z")
        return f"{key.start // 3600:02}:{key.start // 60 % 60:02}:{key.start % 60:02}"


def _text(name: str) -> str:
    """An apostrophe stops a spreadsheet from taking a name for a formula, a number or a date."""
    name = name.encode(errors="backslashreplace").decode()  # A video's name may not be UTF-8.
    return name if name[:1].isalpha() else f"'{name}"
