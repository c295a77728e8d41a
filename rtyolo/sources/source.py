"""From what people type to named readers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rtyolo.errors import SourceError, UsageError
from rtyolo.settings.group import check_keys
from rtyolo.settings.options import SourceOptions
from rtyolo.settings.urls import Url, expand, redact
from rtyolo.sources.network import NetworkCamera
from rtyolo.sources.pictures import HEIC_SUFFIXES, PICTURE_SUFFIXES, PictureFiles, files_in
from rtyolo.sources.reader import Reader
from rtyolo.sources.video import VideoFile
from rtyolo.sources.webcam import Webcam

VIDEO_SUFFIXES = frozenset(
    [
        ".264",
        ".265",
        ".3gp",
        ".asf",
        ".avi",
        ".dav",
        ".flv",
        ".gif",
        ".h264",
        ".h265",
        ".hevc",
        ".m2ts",
        ".m4v",
        ".mjpeg",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".ogv",
        ".ts",
        ".webm",
        ".wmv",
        ".y4m",
    ]
)
"""What counts as a video inside a folder. A file named on its own may have any suffix."""

MAX_NAME = 100


class Source:
    """A webcam number or device, a URL, a video, a picture or a folder, with options of its own."""

    def __init__(self, where: str | int | os.PathLike[str], name: str | None = None, **options: Any) -> None:
        if isinstance(where, bool) or not isinstance(where, str | int | os.PathLike):
            raise UsageError(f"a source is a webcam number, a URL or a path, not {type(where).__name__}.")
        if isinstance(where, str) and name is None and not os.path.exists(where):
            named = re.fullmatch(r"([^=/\\:@?]+)=(.+)", where, re.DOTALL)
            name, where = (named[1], named[2]) if named else (None, where)
        if name is not None and not (0 < len(name) <= MAX_NAME and name.isprintable()):
            raise UsageError(f"a source's name must be 1 to {MAX_NAME} printable characters.")
        check_keys(options, SourceOptions.keys())
        self.where, self.name, self.options = where, name, options

    def __repr__(self) -> str:
        return f"Source({redact(str(self.where))!r}, name={self.name!r})"


@dataclass(frozen=True)
class Input:
    name: str
    reader: Reader
    options: SourceOptions
    from_folder: bool = False

    @property
    def is_still(self) -> bool:
        return isinstance(self.reader, PictureFiles)

    @property
    def paths(self) -> Sequence[Path]:
        if isinstance(self.reader, PictureFiles):
            return self.reader.paths
        return [self.reader.path] if isinstance(self.reader, VideoFile) else []


def resolve(sources: Sequence[Source], defaults: Mapping[str, Any]) -> list[Input]:
    """Check that files exist, list folders, and give everything a name of its own. Opens nothing."""
    if not sources:
        raise UsageError("give a source: a webcam number, a URL, a video, a picture or a folder.")
    taken: set[str] = set()  # Without case, since names become files.
    for name in (source.name for source in sources if source.name):
        if name.casefold() in taken:
            raise UsageError(f"two sources are named {name}.")
        taken.add(name.casefold())
    inputs: list[Input] = []
    loose: PictureFiles | None = None
    for source in sources:
        for found in _inputs(source, SourceOptions.pick({**defaults, **source.options})):
            if isinstance(found.reader, PictureFiles) and not (
                found.from_folder or source.name or source.options
            ):
                if loose:  # A shell's *.jpg is one source, not thousands.
                    loose.paths += found.reader.paths
                    continue
                loose = found.reader
            inputs.append(
                found if found.name == source.name else replace(found, name=unique(found.name, taken))
            )
    return inputs


def unique(name: str, taken: set[str]) -> str:
    """`name`, or `name-2` and so on; it is added to `taken`."""
    found, number = name, 1
    while found.casefold() in taken:
        number += 1
        found = f"{name}-{number}"
    taken.add(found.casefold())
    return found


def _inputs(source: Source, options: SourceOptions) -> Iterator[Input]:
    where = source.where
    typed = where if isinstance(where, int) else os.fspath(where)
    if isinstance(where, str) and not os.path.exists(where):
        where = expand(where)
        if "://" in where:
            url = Url.parse(where)
            name = source.name or url.host
            yield Input(name, NetworkCamera(name, url, options), options)
            return
    if isinstance(where, int) or (isinstance(where, str) and re.fullmatch(r"[0-9]{1,4}", where)):
        yield Input(source.name or f"webcam{where}", Webcam(int(where), options), options)
        return
    path = Path(os.path.expanduser(where))
    if re.match(r"/dev/(video|v4l/)", str(path)) or (os.path.exists(path) and path.is_char_device()):
        yield Input(source.name or path.name, Webcam(str(path), options), options)
    elif not typed or not os.path.exists(path):
        raise SourceError(f"there is no file or folder {redact(str(typed))!r}.")
    elif path.is_dir():
        yield from _folder(path, source.name, options)
    elif path.suffix.lower() in PICTURE_SUFFIXES | HEIC_SUFFIXES:
        yield Input(source.name or "pictures", PictureFiles([path]), options)
    else:
        yield Input(source.name or path.stem, VideoFile(path), options)


def _folder(path: Path, name: str | None, options: SourceOptions) -> Iterator[Input]:
    pictures, videos = files_in(path, PICTURE_SUFFIXES | HEIC_SUFFIXES), files_in(path, VIDEO_SUFFIXES)
    if not pictures and not videos:
        raise SourceError(f"{path} holds no pictures or videos.")
    if pictures:
        yield Input(name or path.resolve().name, PictureFiles(pictures), options, from_folder=True)
    for video in videos:
        yield Input(
            f"{name}-{video.stem}" if name else video.stem, VideoFile(video), options, from_folder=True
        )
