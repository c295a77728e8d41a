"""What an interrupted run got done, going by its JSON Lines."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from rtyolo.errors import OutputError
from rtyolo.outputs.files import writing
from rtyolo.results import JsonLine
from rtyolo.sources.pictures import PictureFiles

if TYPE_CHECKING:
    from rtyolo.outputs.targets import Targets
    from rtyolo.sources.source import Input


@dataclass(slots=True)
class _Reached:
    frame: int
    at_frame: int = 0
    """Lines of that frame."""
    lines: int = 0


class Earlier:
    """An unfinished video is read again from its start, so that its tracks and counts come out the same.

    Each kind of line is followed apart, since the renderer's events fall among the results as they may.
    """

    def __init__(self, path: Path) -> None:
        self._reached: dict[tuple[str, str | None], _Reached] = {}
        self._path = path
        self._sizes: dict[str, object] = {}
        """Of the finished videos' files."""
        with writing(path), path.open("rb") as lines:
            for line in lines:
                if not (found := _read(line)):
                    continue
                source, event, frame = found
                if event == "finished":
                    self._sizes[source] = json.loads(line).get("bytes")
                reached = self._reached.setdefault((source, event), _Reached(frame))
                if frame > reached.frame:
                    reached.frame, reached.at_frame = frame, 0
                reached.at_frame += frame == reached.frame
                reached.lines += 1

    def finished(self, video: str) -> bool:
        return (video, "finished") in self._reached

    def check(self, video: Input) -> None:
        """Recorders give each day's files the same names."""
        size = self._sizes.get(video.name)
        if size is not None and any(path.is_file() and path.stat().st_size != size for path in video.paths):
            raise OutputError(
                f"{self._path} has the lines of another video named {video.name}, or of this one before it "
                "changed. Give it another name or another file."
            )

    def saw(self, picture: Path) -> bool:
        return (str(picture), None) in self._reached

    def has(self, line: JsonLine) -> bool:
        """Whether the file holds this line already. Ask once for each."""
        if line.live or not (found := _read(line.text)) or not (reached := self._reached.get(found[:2])):
            return False
        if found[0] != line.source:  # A picture, whose number depends on how many were passed over.
            reached.lines -= 1
            return reached.lines >= 0
        reached.at_frame -= line.frame == reached.frame
        return line.frame < reached.frame or (line.frame == reached.frame and reached.at_frame >= 0)


def _read(text: bytes) -> tuple[str, str | None, int] | None:
    for loads in orjson.loads, json.loads:  # Only the slower takes the escapes of a name that isn't UTF-8.
        try:
            record = loads(text)
            return str(record["source"]), record.get("event") and str(record["event"]), int(record["frame"])
        except (ValueError, TypeError, KeyError):
            pass
    return None


def remaining(planned: Sequence[tuple[Input, Targets]]) -> list[tuple[Input, Targets]]:
    """Without the videos and pictures that are done."""
    left = []
    for source, targets in planned:
        earlier = targets.jsonl.earlier if targets.jsonl and source.options.resume else None
        if earlier:
            earlier.check(source)
        if earlier and isinstance(source.reader, PictureFiles):
            stills = targets.stills
            done = [p for p in source.paths if earlier.saw(p) and (not stills or stills.has(str(p)))]
            passed = set(done[:-1])  # The last may have more pages, or events.
            source = replace(source, reader=PictureFiles([p for p in source.paths if p not in passed]))
        if not (earlier and earlier.finished(source.name)):
            left.append((source, targets))
    return left
