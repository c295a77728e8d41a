"""Encoded chunks to one MP4 or to a series of them."""

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from av.stream import Stream

from rtyolo.outputs.files import create, writing
from rtyolo.outputs.video.chunks import AUDIO, VIDEO, Chunk
from rtyolo.outputs.video.mp4 import Mp4File
from rtyolo.outputs.video.segments import Segments
from rtyolo.results import Moment

_WAIT_FOR_AUDIO_SECONDS = 0.5
_MOST_AUDIO_AHEAD = 2000


class Recorder:
    """Holds chunks back a little, so that each frame's length is known and a cut divides both tracks."""

    def __init__(
        self, target: Path | Segments, overwrite: bool, endless: bool, opened: Callable[[Moment, Path], None]
    ) -> None:
        self._target, self._overwrite, self._endless, self._opened = target, overwrite, endless, opened
        self.segmented = isinstance(target, Segments)
        self._templates: Sequence[Stream] = ()
        self._file: Mp4File | None = None
        self._video: deque[Chunk] = deque()
        self._audio: deque[Chunk] = deque()
        self._cuts: deque[Moment] = deque()
        self._next_cut = 0.0

    def due(self, time: float) -> bool:
        """Whether a frame at this time starts a new file."""
        return time >= self._next_cut - 1e-6

    def begin(self, templates: Sequence[Stream]) -> None:
        self._templates, self._next_cut = templates, 0.0

    def cut_at(self, moment: Moment) -> None:
        """This frame, which must become a keyframe, starts a file."""
        self._cuts.append(moment)
        self._next_cut = float("inf")
        if isinstance(self._target, Segments):
            self._next_cut = ((moment.time + 1e-6) // self._target.seconds + 1) * self._target.seconds

    def write(self, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            (self._video if chunk.track == VIDEO else self._audio).append(chunk)
        self._release(_WAIT_FOR_AUDIO_SECONDS if len(self._templates) > AUDIO else 0)

    def end(self, time: float, trim: bool) -> None:
        """Close the file, with the last frame lasting until `time`. `trim` drops any audio past that."""
        try:
            self._release(0)
            if self._video:
                last = self._video.popleft()
                self._write(last, max(1, round(time * last.tick.denominator) - last.ticks))
                for chunk in self._audio:
                    if not trim or chunk.time < time:
                        self._write(chunk)
        finally:
            self._audio.clear()
            self.close()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with writing(file.path):
                file.close()
                if isinstance(self._target, Segments):
                    self._target.finished(file.path)

    def _release(self, patience: float) -> None:
        video, audio = self._video, self._audio
        while video:
            if audio and (audio[0].time < video[0].time or len(audio) > _MOST_AUDIO_AHEAD):
                self._write(audio.popleft())
            elif len(video) > 1 and (audio or video[-1].time - video[0].time >= patience):
                chunk = video.popleft()
                self._write(chunk, video[0].ticks - chunk.ticks)
            else:
                break

    def _write(self, chunk: Chunk, duration: int | None = None) -> None:
        starts = chunk.track == VIDEO and chunk.packet.is_keyframe
        if not self._file or (starts and self._cuts and chunk.time >= self._cuts[0].time - 1e-3):
            self.close()
            self._file = self._open(self._cuts.popleft())
        self._file.write(chunk, duration)

    def _open(self, start: Moment) -> Mp4File:
        if isinstance(self._target, Segments):
            with writing(f"in {self._target.folder}"):
                (path, file), comment = self._target.create(start, self._overwrite), self._target.marker
        else:
            with writing(self._target):
                path, file, comment = self._target, create(self._target, self._overwrite), ""
        self._opened(start, path)
        return Mp4File(path, file, self._templates, start.time, self._endless, comment)
