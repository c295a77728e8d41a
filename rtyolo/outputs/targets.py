"""Where each source's outputs go. Everything is checked here, before any work."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from rtyolo.errors import OptionError
from rtyolo.outputs.files import Claims, writing
from rtyolo.outputs.jsonl import JsonLines
from rtyolo.outputs.stills import Stills
from rtyolo.outputs.video.segments import Segments
from rtyolo.settings import values
from rtyolo.settings.urls import Url
from rtyolo.settings.watching import RunOptions
from rtyolo.sources.pictures import PICTURE_SUFFIXES
from rtyolo.sources.source import VIDEO_SUFFIXES, unique

if TYPE_CHECKING:
    from rtyolo.sources.source import Input


@dataclass(frozen=True)
class Targets:
    recording: Path | Segments | None
    stills: Stills | None
    publish: Url | None
    jsonl: JsonLines | None
    """Sources that name the same file share one."""
    watched: bool
    """In a window or a browser."""
    paced: bool
    """A file plays at its own speed when it is restreamed, or only watched."""

    @property
    def video(self) -> bool:
        return bool(self.recording or self.publish)


def plan_targets(inputs: Sequence[Input], run: RunOptions, also_read: Sequence[Path] = ()) -> list[Targets]:
    planner = _Planner(inputs, also_read)
    watched = run.show or bool(run.web)
    planned = []
    for source in inputs:
        options, is_still = source.options, source.is_still
        if options.keep and not options.segment:
            raise OptionError("keep", "it deletes old segments, so it needs a segment length too.")
        if options.segment and not options.record:
            raise OptionError("segment", "it divides a recording, so it needs somewhere to record too.")
        if is_still and options.publish:
            raise OptionError("publish", "pictures can't be restreamed.")
        kept = options.record or options.jsonl or run.mqtt
        planned.append(
            Targets(
                planner.recording(source) if options.record and not is_still else None,
                planner.stills(source) if options.record and is_still else None,
                planner.publish(source) if options.publish else None,
                planner.jsonl(options.jsonl, options.overwrite) if options.jsonl else None,
                watched,
                paced=bool(options.publish) or (watched and not kept),
            )
        )
    return planned


class _Planner:
    def __init__(self, inputs: Sequence[Input], also_read: Sequence[Path]) -> None:
        self._claims = Claims([*also_read, *(path for source in inputs for path in source.paths)])
        self._recorders = Counter(source.options.record for source in inputs)
        self._publishers = Counter(source.options.publish for source in inputs)
        self._jsonl: dict[str, JsonLines] = {}
        self._taken: dict[Path, set[str]] = {}

    def recording(self, source: Input) -> Path | Segments:
        options = source.options
        path, is_file = self._record_path(source, several=False)
        if is_file and path.suffix.lower() not in (".mp4", ".m4v", ".mov"):
            raise OptionError("record", f"video is recorded as MP4, so {path.name} should end in .mp4.")
        folder, stem = (path.parent, path.stem) if is_file else (path, self._file_name(path, source.name))
        if not options.segment:
            return self._claims.file(path if is_file else folder / f"{stem}.mp4", options.overwrite)
        self._claims.folder(folder)
        segments = Segments(folder, stem, source.name, options.segment, options.keep)
        if not source.reader.live:
            with writing(f"in {folder}"):
                earlier = segments.by_position()
            for segment in earlier:
                self._claims.file(segment, options.overwrite)
        return segments

    def stills(self, source: Input) -> Stills:
        path, is_file = self._record_path(source, several=len(source.paths) > 1)
        if is_file and path.suffix.lower() not in PICTURE_SUFFIXES:
            raise OptionError(
                "record", f"a picture is recorded as a picture: name a folder or {path.stem}.jpg."
            )
        if len(set(source.paths)) < len(source.paths):
            raise OptionError("record", "a picture that is named twice can't be recorded twice.")
        copies = {
            str(picture): self._claims.file(
                path
                if is_file
                else path / (self._file_name(path, picture.stem, picture.suffix) + picture.suffix),
                source.options.overwrite,
            )
            for picture in source.paths
        }
        return Stills(copies, source.options.overwrite)

    def publish(self, source: Input) -> Url:
        url = Url.parse(source.options.publish or "")
        if url.scheme not in ("rtsp", "rtsps"):
            raise OptionError("publish", f"{url} is not an rtsp:// URL.")
        if self._publishers[source.options.publish] == 1:
            return url
        path, mark, query = url.path.partition("?")
        name = quote(re.sub(r"[^\w-]", "_", source.name))
        return replace(url, path=f"{path.rstrip('/')}/{self._file_name(Path(path), name)}{mark}{query}")

    def jsonl(self, typed: str, overwrite: bool) -> JsonLines:
        if "://" in typed:
            raise OptionError("jsonl", "it takes a file, or - for standard output, not a URL.")
        key = typed if typed == "-" else os.path.realpath(values.path(typed))
        if key not in self._jsonl:
            path = None if typed in ("-", "/dev/stdout") else self._claims.file(values.path(typed), overwrite)
            self._jsonl[key] = JsonLines(path, overwrite)
        return self._jsonl[key]

    def _record_path(self, source: Input, several: bool) -> tuple[Path, bool]:
        """The path, and whether it names a file and not a folder."""
        typed = source.options.record or ""
        if typed == "-" or "://" in typed:
            raise OptionError("record", "it takes a file or a folder. To restream, use publish.")
        path = values.path(typed)
        is_file = path.suffix.lower() in VIDEO_SUFFIXES | PICTURE_SUFFIXES
        is_file = is_file and not typed.endswith(("/", os.sep)) and not os.path.isdir(path)
        if is_file and (several or self._recorders[typed] > 1):
            raise OptionError("record", f"with several sources it takes a folder, not {path.name}.")
        return path, is_file

    def _file_name(self, folder: Path, name: str, suffix: str = "") -> str:
        """A name that stays inside the folder, and that no other source has there."""
        safe = re.sub(r'^\.|[/\\<>"|?*\x00-\x1f]', "_", name)
        return unique(safe, self._taken.setdefault(folder / f"*{suffix.lower()}", set()))
