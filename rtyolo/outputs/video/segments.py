"""A source's rolling recordings: their names, and which to delete."""

import os
import re
from datetime import UTC, datetime
from io import FileIO
from itertools import count
from pathlib import Path

from rtyolo.outputs.files import create
from rtyolo.results import Moment


class Segments:
    """NAME_20270101T100000Z.mp4 for a camera, and NAME_00h10m00s.mp4, by position, for a file."""

    def __init__(self, folder: Path, stem: str, source: str, seconds: float, keep: int | None) -> None:
        self.folder, self.seconds = folder, seconds
        self._stem, self._keep = stem, keep
        self.marker = f"rtyolo segment of <{source.encode(errors='replace').decode()}>"
        """In each file's metadata: a name alone doesn't show that the file is ours to delete."""
        self._pattern = re.compile(re.escape(stem) + r"_(\d{8}T\d{6}Z|\d+h\d\dm\d\ds)(?:-(\d+))?\.mp4")
        self._sizes: dict[str, int | None] = {}
        self._latest = "", 0

    def existing(self) -> list[Path]:
        """Files with this source's kind of name, oldest first."""
        found = filter(
            None, map(self._pattern.fullmatch, os.listdir(self.folder) if self.folder.is_dir() else [])
        )
        ordered = sorted(found, key=lambda match: (len(match[1]), match[1], int(match[2] or 0)))
        return [self.folder / match[0] for match in ordered]

    def by_position(self) -> list[Path]:
        """Those that recording a file again could replace."""
        return [path for path in self.existing() if re.search(r"s(-\d+)?$", path.stem)]

    def create(self, start: Moment, overwrite: bool) -> tuple[Path, FileIO]:
        if start.utc is None:
            minutes, seconds = divmod(int(start.time + 1e-3), 60)
            when = f"{minutes // 60:02}h{minutes % 60:02}m{seconds:02}s"
        else:
            when = datetime.fromtimestamp(start.utc, UTC).strftime("%Y%m%dT%H%M%SZ")
        for number in count(self._latest[1] + 1 if self._latest[0] == when else 1):
            path = self.folder / f"{self._stem}_{when}{f'-{number}' if number > 1 else ''}.mp4"
            # A camera's past is never replaced, whatever its clock says.
            if (overwrite and start.utc is None) or not os.path.lexists(path):
                break
        self._latest = when, number
        return path, create(path, overwrite)

    def finished(self, newest: Path) -> None:
        """Delete the oldest of our segments until the rest fit."""
        if self._keep is None:
            return
        # What this run wrote is newer than what it found, whatever their names say.
        present = {path.name: path for path in self.existing() if path != newest}
        found = {name: self._size_if_ours(path) for name, path in present.items() if name not in self._sizes}
        known = {name: size for name, size in self._sizes.items() if name in present}
        self._sizes = {**found, **known, newest.name: self._size_if_ours(newest)}
        excess = sum(size or 0 for size in self._sizes.values()) - self._keep
        for name, size in self._sizes.items():
            if excess > 0 and size and name != newest.name and self._size_if_ours(self.folder / name):
                (self.folder / name).unlink(missing_ok=True)
                excess -= size

    def _size_if_ours(self, path: Path) -> int | None:
        try:
            if path.is_symlink() or not path.is_file():
                return None
            with path.open("rb") as file:
                return os.fstat(file.fileno()).st_size if self.marker.encode() in file.read(4096) else None
        except OSError:
            return None
