"""An MP4 file that plays whenever the writing stops."""

import os
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

import av
from av.stream import Stream

from rtyolo.errors import OutputError, first_line
from rtyolo.outputs.files import cut_back, write_all
from rtyolo.outputs.video.chunks import VIDEO, Chunk, Muxer

_FRAGMENT_MICROSECONDS = 400_000


class Mp4File:
    """Written in fragments that each stand alone, then closed as an ordinary MP4 with an index.

    The index grows in memory, so a file that is `endless` has none and stays fragmented.
    """

    def __init__(
        self, path: Path, file: FileIO, templates: Sequence[Stream], start: float, endless: bool, comment: str
    ) -> None:
        self.path = path
        self._disk = _Disk(file)
        self._whole = 0
        options = {
            "movflags": "delay_moov+default_base_moof+"
            + ("skip_trailer" if endless else "hybrid_fragmented"),
            "frag_duration": str(_FRAGMENT_MICROSECONDS),
            "video_track_timescale": str(templates[VIDEO].codec_context.time_base.denominator),
        }
        self._muxer = Muxer(self._disk, "mp4", templates, start, options, comment)

    def write(self, chunk: Chunk, duration: int | None = None) -> None:
        self._muxer.write(chunk, duration)
        self._check()

    def close(self) -> None:
        if not self._disk.file.closed:
            with self._disk.file:
                self._muxer.close()
                # Players pass over half an index, and cutting it off would take the last fragment too.
                self._whole = self._disk.file.seek(0, os.SEEK_END)
                self._check()

    def _check(self) -> None:
        if error := self._disk.error:
            with suppress(av.FFmpegError):
                self._muxer.close()
            cut_back(self._disk.file, self._whole)
            self._disk.file.close()
            kept = " What was recorded before that is kept." if self._whole else ""
            raise OutputError(f"can't write {self.path}: {first_line(error)}.{kept}")
        self._whole = self._disk.size


class _Disk:
    """Takes nothing after a failed write, or FFmpeg would hide the fragments behind an unwritten index."""

    def __init__(self, file: FileIO) -> None:
        self.file = file
        self.error: OSError | None = None
        self.size = self._position = 0

    def write(self, data: bytes) -> int:
        if not self.error:
            try:
                self.file.seek(self._position)
                write_all(self.file, data)
            except OSError as error:
                self.error = error
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position
