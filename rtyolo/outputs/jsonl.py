"""Results and events as JSON Lines."""

import fcntl
import json
import os
import stat
from contextlib import suppress
from io import FileIO
from pathlib import Path
from time import monotonic

from rtyolo.outputs.files import create, cut_back, writing
from rtyolo.outputs.resume import Earlier
from rtyolo.results import JsonLine

_LOOK_SECONDS = 0.02
"""Between two checks that the file is still at its path."""
_OUR_START = b'{"source"'
_BLOCK = 1 << 16


class JsonLines:
    """Each line is one write at the file's end, so lines stay whole through a kill or a truncation."""

    def __init__(
        self, path: Path | None, overwrite: bool = False, append: bool = False, earlier: Earlier | None = None
    ) -> None:
        """With no path, standard output. A file is made at its first line."""
        self.earlier = earlier
        self.path, self._overwrite, self._append = path, overwrite, append
        self._file: FileIO | None = None
        self._next_look = 0.0

    def write(self, line: JsonLine) -> None:
        if self.earlier and self.earlier.has(line):
            return
        data = line.text + b"\n"
        written = 0
        try:
            file = self._file if self._file and monotonic() < self._next_look else self._follow()
            while written < len(data):
                written += os.write(file.fileno(), data[written:])
        except OSError:
            if written:
                cut_back(file, os.fstat(file.fileno()).st_size - written)
            with writing(self.path or "standard output"):
                raise

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _follow(self) -> FileIO:
        """The file that is at the path now: logrotate may have moved the last."""
        self._next_look = monotonic() + _LOOK_SECONDS
        if self._file and self.path and not _is_at(self._file, self.path):
            self.close()
        self._file = self._file or self._open()
        return self._file

    def _open(self) -> FileIO:
        if not self.path:
            file = FileIO(1, "w", closefd=False)
        elif self._append:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file = FileIO(self.path, "a")
        else:
            file = create(self.path, self._overwrite)
        self._append = True
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) | os.O_APPEND)
            with suppress(OSError):  # We may be allowed to add to it and nothing else.
                _mend_end(self.path or Path("/dev/stdout"))
        return file


def _is_at(file: FileIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


def _mend_end(path: Path) -> None:
    """Remove half a line of ours. Any other last line only gets its ending."""
    with FileIO(path, "r+") as file:
        start = end = file.seek(0, os.SEEK_END)
        while start:
            start = max(start - _BLOCK, 0)
            if (found := os.pread(file.fileno(), _BLOCK, start).rfind(b"\n")) >= 0:
                start += found + 1
                break
        if start == end:
            return
        last = os.pread(file.fileno(), end - start, start)
        # A power cut can leave NULs in place of the last bytes.
        if _OUR_START.startswith(last.strip(b"\0")[: len(_OUR_START)]) and not _is_json(last):
            file.truncate(start)
        else:
            file.write(b"\n")


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
