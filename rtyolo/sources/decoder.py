"""One open file or connection: demuxing, decoding, and counting what is damaged."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from time import perf_counter
from typing import Any, Self

import av
from av.format import Flags
from av.stream import Disposition, Stream
from av.video.reformatter import VideoReformatter

from rtyolo.errors import SourceError, first_line
from rtyolo.geometry import SQUARE, Size
from rtyolo.picture import check_size
from rtyolo.sources import nvdec
from rtyolo.sources.backlog import Backlog
from rtyolo.sources.frames import is_mirrored, to_picture, unmirror
from rtyolo.sources.interleave import in_step
from rtyolo.sources.reader import Decoded, Items, Loss, Reader, Reading, Shed, Sound

# FFmpeg would play these as text art.
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")
# These are stamped at a made-up 25 FPS.
_CLOCKLESS_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
_LONGEST_GOP_SECONDS = 30
_ONE_THREAD_PIXELS = 2560 * 1440
# PyAV 18 refuses a file whose tags are not UTF-8 unless it is told this, and 19 has no such argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}

# Some options are for one format, which isn't known until the source is open.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


class Decoder:
    """Opening may raise FFmpeg's errors, whose text can hold the URL: pass on only `first_line` of them."""

    def __init__(self, location: str, label: str, reading: Reading, **options: Any) -> None:
        self._label, self._reading = label, reading
        self.container: av.container.InputContainer = av.open(
            location, "r", hwaccel=nvdec.accelerator(reading.gpu), **_ANY_TAGS, **options
        )
        try:
            self.video = self._video_stream()
        except SourceError:
            self.container.close()
            raise
        self._codec = self.video.codec_context
        audible = (s for s in self.container.streams.audio if s.codec_context and s.codec_context.sample_rate)
        self._audio = next(audible, None) if reading.with_sound else None
        self._aspect = Fraction(self.video.sample_aspect_ratio or SQUARE)
        self._converter = VideoReformatter()
        self._frames = self._damaged = 0
        self._mirrored = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    @property
    def seconds(self) -> float | None:
        return self.container.duration / av.time_base if self.container.duration else None

    def describe(self, reader: Reader) -> None:
        measured, declared = (
            (self.video.guessed_rate, self.video.average_rate),
            self._codec.framerate,
        )
        # With too few frames to measure, FFmpeg guesses H.264's field rate, which is double.
        rates = (*measured, declared) if self.seconds else (declared, *measured)
        reader.rate = next((float(rate) for rate in rates if rate and rate <= 1000), None)
        reader.total = self.video.frames or round((self.seconds or 0) * (reader.rate or 0)) or None
        sound = self._audio.codec_context if self._audio else None
        reader.sound = (sound.sample_rate, sound.channels) if sound else None
        reader.splices = self._splices

    def whole_file(self) -> Items:
        """Everything that can be decoded, then what was lost."""
        return in_step(self._as_stored()) if self._audio else self._as_stored()

    def _as_stored(self) -> Items:
        self._codec.thread_type = "AUTO"
        self._codec.thread_count = self._reading.threads
        reached, problems = 0.0, []
        try:
            for packet in self._packets():
                if packet.size:
                    if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                        end = start + (packet.duration or 0)
                        reached = max(
                            reached, end * packet.time_base.numerator / packet.time_base.denominator
                        )
                    yield from self._decode(packet)
        except av.FFmpegError as error:
            problems.append(f"reading stopped at frame {self._frames} ({first_line(error)})")
        yield from self._decode_video(None)
        if not self._frames:
            raise SourceError(f"{self._label} has no frame that can be decoded.")
        if self._damaged:
            problems.append(
                f"{self._damaged} frame{'s are' if self._damaged > 1 else ' is'} broken or missing"
            )
        if self.seconds and not self._splices and 0 < reached < self.seconds - 0.5:
            problems.append(f"it is cut off at {reached:.1f} s of {self.seconds:.1f} s")
        if problems:
            yield Loss(
                f"{self._label} is damaged: {', and '.join(problems)}. {self._frames} frames were read."
            )

    def live(self, patience: float) -> Items:
        """Frames from the first keyframe on, until the video stops for `patience` seconds."""
        # Each further thread holds a frame back, so only large pictures get them.
        large = self._codec.width * self._codec.height > _ONE_THREAD_PIXELS
        self._codec.thread_type = "AUTO"
        self._codec.thread_count = min(self._reading.threads, 3) if large else 1
        clockless, started = self.container.format.name in _CLOCKLESS_FORMATS, False
        backlog, waited = Backlog(), 0.0
        last_packet = last_frame = asked = counted = perf_counter()
        for packet in self._packets(*filter(None, (self.video, self._audio))):
            self._reading.watch.lap("waiting", 0)
            now, admitted = perf_counter(), True
            waited += now - asked
            if self._reading.stop.is_set():
                return
            if packet.stream is self.video:
                last_packet, started = now, started or packet.is_keyframe
                stamp = None if packet.pts is None else float(packet.pts * packet.time_base)
                admitted = backlog.admits(stamp, packet.is_keyframe, now - counted - waited, waited)
                counted, waited = now, 0
            if now - last_packet > patience or now - last_frame > _LONGEST_GOP_SECONDS + patience:
                raise TimeoutError
            if not admitted:
                yield Shed(0 if clockless else backlog.step)
            for item in self._decode(packet) if started and admitted else ():
                if isinstance(item, Decoded):
                    yield item._replace(stamp=None) if clockless else item
                    last_packet = last_frame = perf_counter()
                else:
                    yield item
            asked = perf_counter()

    def frame_near(self, seconds: float) -> Decoded | None:
        """The first frame at or after a position."""
        seconds += (self.container.start_time or 0) / av.time_base
        self.container.seek(int(seconds * av.time_base))
        frames = (frame for packet in self._packets(self.video) for frame in self._decode_video(packet))
        return next((frame for frame in frames if frame.stamp is None or frame.stamp >= seconds), None)

    @property
    def _splices(self) -> bool:
        return Flags.ts_discont in Flags(self.container.format.flags)

    def _video_stream(self) -> av.VideoStream:
        moving = [s for s in self.container.streams.video if Disposition.attached_pic not in s.disposition]
        if not moving or self.container.format.name in _TEXT_FORMATS:
            raise SourceError(f"{self._label} has no video.")
        best = self.container.streams.best("video")
        video = next((stream for stream in moving if stream is best), moving[0])
        if video.codec_context is None:
            raise SourceError(f"{self._label} uses a video codec that FFmpeg can't decode.")
        check_size(Size(video.codec_context.width, video.codec_context.height), self._label)
        return video

    def _packets(self, *streams: Stream) -> Iterator[av.Packet[Any]]:
        # After the last packet, PyAV may trip over a stream that appeared midway.
        with suppress(IndexError):
            yield from self.container.demux(*streams)

    def _decode(self, packet: av.Packet[Any]) -> Iterator[Decoded | Sound]:
        if packet.stream is self.video:
            yield from self._decode_video(packet)
        elif packet.stream is self._audio:
            try:
                sounds = packet.decode()
            except av.FFmpegError:
                return  # The recording fills the gap with silence.
            self._reading.watch.lap("audio", 0)
            yield from (Sound(sound, sound.time) for sound in sounds)

    def _decode_video(self, packet: av.Packet[Any] | None) -> Iterator[Decoded]:
        arrived, tick = perf_counter(), self.video.time_base or SQUARE
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            nvdec.check_gpu(self._reading.gpu)
            self._damaged += 1
            return
        # MPEG-TS marks a packet as corrupt wherever two sound files were joined.
        short = bool(packet and packet.is_corrupt and not self._splices)
        self._damaged += max(sum(frame.is_corrupt for frame in frames), short)
        for frame in frames:
            check_size(Size(frame.width, frame.height), self._label)
            picture, ticks = to_picture(frame, self._aspect, self._converter), frame.best_effort_timestamp
            if not self._frames:
                self._mirrored = is_mirrored(frame)
            if self._mirrored:
                picture = unmirror(picture)
            self._frames += 1
            self._reading.watch.lap("decode")
            yield Decoded(
                picture, None if ticks is None else ticks * tick.numerator / tick.denominator, arrived
            )
