"""One source's annotated video, encoded once for the recording and the restream."""

from collections.abc import Iterator
from contextlib import contextmanager

import av

from rtyolo.errors import OutputError, first_line
from rtyolo.outputs.rtsp.publish import Publisher
from rtyolo.outputs.video.audio import AudioEncoder
from rtyolo.outputs.video.chunks import Chunk
from rtyolo.outputs.video.encoder import Settings, Shape, VideoEncoder
from rtyolo.outputs.video.recorder import Recorder
from rtyolo.picture import Picture
from rtyolo.results import Moment

_OUTAGE_SECONDS = 2.0
_AUDIO_LAG_SECONDS = {True: 1.0, False: 3.0}
"""For a camera and for a file: audio that is later than this has stopped, and silence takes its place."""


class VideoOutput:
    def __init__(
        self,
        name: str,
        recorder: Recorder | None,
        publisher: Publisher | None,
        settings: Settings,
        sound: tuple[int, int] | None,
    ) -> None:
        self._name, self._recorder, self._publisher = name, recorder, publisher
        self._outputs: list[Recorder | Publisher] = [output for output in (recorder, publisher) if output]
        self._settings, self._sound = settings, sound
        self._video: VideoEncoder | None = None
        self._audio: AudioEncoder | None = None
        self._end = 0.0

    def write(self, moment: Moment, picture: Picture, lasts: float) -> None:
        with self._failures():
            recorder, shape = self._recorder, Shape.of(picture)
            if self._video and recorder and recorder.segmented:
                after_outage = recorder.due(moment.time) and moment.time > self._end + _OUTAGE_SECONDS
                if after_outage or shape != self._video.shape or (self._sound and not self._audio):
                    self._finish(trim=True)
            self._video = self._video or self._begin(shape, moment.time)
            if cut := bool(recorder and recorder.due(moment.time)):
                assert recorder
                recorder.cut_at(moment)
            chunks = self._video.encode(picture, moment.time, cut)
            if self._audio:
                chunks += self._audio.silence_until(moment.time - _AUDIO_LAG_SECONDS[self._settings.live])
            self._end = moment.time + lasts
            self._send(chunks)

    def write_sound(self, sound: av.AudioFrame, time: float | None) -> None:
        self._sound = sound.rate, sound.layout.nb_channels  # A camera may come back with other settings.
        if self._audio:
            with self._failures():
                self._send(self._audio.encode(sound, time))

    def close(self, trim: bool, until: float = 0) -> None:
        """The last frame stays up to `until`. `trim` drops audio that was read past the video's end."""
        self._end = max(self._end, until)
        try:
            with self._failures():
                self._finish(trim)
        finally:
            if self._publisher:
                self._publisher.close()

    def _begin(self, shape: Shape, start: float) -> VideoEncoder:
        video = VideoEncoder(shape, self._settings)
        self._audio = AudioEncoder(*self._sound, start) if self._sound else None
        templates = [video.stream, *([self._audio.stream] if self._audio else [])]
        for output in self._outputs:
            output.begin(templates)
        return video

    def _finish(self, trim: bool) -> None:
        video, audio, self._video, self._audio = self._video, self._audio, None, None
        if video:
            self._send(video.flush() + (audio.silence_until(self._end) + audio.flush() if audio else []))
            if self._recorder:
                self._recorder.end(self._end, trim)
            for encoder in filter(None, (video, audio)):
                encoder.stream.container.close()

    def _send(self, chunks: list[Chunk]) -> None:
        for output in self._outputs:
            output.write(chunks)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        """After a failure nothing more is encoded, and the file is closed as it stands."""
        try:
            yield
        except (av.FFmpegError, OutputError) as error:
            self._video = self._audio = None
            if self._recorder:
                self._recorder.close()
            if isinstance(error, OutputError):
                raise
            raise OutputError(f"can't encode {self._name}: {first_line(error)}.") from None
