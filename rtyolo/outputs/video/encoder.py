"""Pictures to H.264, on NVENC where it opens and x264 otherwise."""

from __future__ import annotations

import io
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.codec.context import Flags
from av.video.frame import PictureType

from rtyolo.colour import Colours, Matrix, rgb_to_yuv
from rtyolo.errors import first_line
from rtyolo.geometry import SQUARE, Letterbox, Size
from rtyolo.outputs.video.chunks import VIDEO, Chunk
from rtyolo.picture import Picture, PixelFormat, Pixels, view

KEYFRAME_SECONDS = 2.0
_MOST_TICKS = 2**30
"""An MP4 frame lasts under 2^31 ticks, so through a longer pause it is repeated."""

# FFmpeg's numbers for the matrix, primaries and transfer. BT.601 video is shown with BT.709's primaries.
_TAGS = {Matrix.BT601: (6, 1, 1), Matrix.BT709: (1, 1, 1), Matrix.BT2020: (9, 9, 14)}
# A fixed quantiser skips x264's look-ahead, which pays for deblocking and quarter-pixel motion.
_X264 = {"preset": "ultrafast", "qp": "22", "x264-params": "deblock=0,0:subme=1", "forced-idr": "1"}
_NVENC = {"preset": "p4", "tune": "ll", "rc": "vbr", "cq": "23", "delay": "0", "forced-idr": "1"}


class Shape(NamedTuple):
    """What can't change within one stream."""

    size: Size
    colours: Colours
    pixel_aspect: Fraction

    @classmethod
    def of(cls, picture: Picture) -> Shape:
        return cls(picture.size, picture.colours, picture.pixel_aspect)


class Settings(NamedTuple):
    rate: float = 30
    live: bool = False
    """Give each frame back at once."""
    gpu: int | None = None
    threads: int = 1


class VideoEncoder:
    """Odd sides grow by a pixel, as 4:2:0 needs. A picture of another shape is letterboxed into this one."""

    def __init__(self, shape: Shape, settings: Settings) -> None:
        self.shape = shape
        self.stream = _open(shape, settings)
        self._context = self.stream.codec_context
        self._frame = av.VideoFrame(self._context.width, self._context.height)
        self._planes = [view(plane) for plane in self._frame.planes]
        self._ticks_per_second = _ticks_per_second(settings)
        self._ticks, self._next_key = -1, 0.0

    def encode(self, picture: Picture, time: float, key: bool) -> list[Chunk]:
        """`picture` is upright, and BGR or I420."""
        ticks, repeats = max(round(time * self._ticks_per_second), self._ticks + 1), []
        if self._ticks >= 0:
            for held in range(self._ticks + _MOST_TICKS, ticks, _MOST_TICKS):
                self._frame.pts = held
                repeats += self._context.encode(self._frame)
        self._fill(picture)
        self._frame.pts = self._ticks = ticks
        if key := key or time >= self._next_key:
            self._next_key = time + KEYFRAME_SECONDS - 1e-3
        self._frame.pict_type = PictureType.I if key else PictureType.NONE
        return [Chunk.of(VIDEO, packet) for packet in (*repeats, *self._context.encode(self._frame))]

    def flush(self) -> list[Chunk]:
        return [Chunk.of(VIDEO, packet) for packet in self._context.encode(None)]

    def _fill(self, picture: Picture) -> None:
        planes = _yuv(picture, self.shape.colours)
        if (picture.size, picture.pixel_aspect) == (self.shape.size, self.shape.pixel_aspect):
            for plane, out in zip(planes, self._planes, strict=True):
                rows, columns = plane.shape
                if plane.shape != out.shape:
                    plane = np.pad(plane, ((0, len(out) - rows), (0, out.shape[1] - columns)), "edge")
                out[:] = plane
            return
        halved = Size(*self._planes[1].shape[::-1])
        box = Letterbox.fit(picture.size, halved, pixel_aspect=picture.pixel_aspect / self.shape.pixel_aspect)
        black = rgb_to_yuv(self.shape.colours)[:, 3]
        for plane, out, fill, scale in zip(planes, self._planes, black, (2, 1, 1), strict=True):
            x, y, width, height = (scale * side for side in (*box.offset, *box.content))
            out.fill(round(fill))
            out[y : y + height, x : x + width] = cv2.resize(plane, (width, height))


def _yuv(picture: Picture, colours: Colours) -> list[Pixels]:
    if picture.format is PixelFormat.I420 and picture.colours == colours:
        return list(picture.planes)
    bgr = picture.planes[0] if picture.format is PixelFormat.BGR else picture.to_bgr()
    matrix = rgb_to_yuv(colours)[:, [2, 1, 0, 3]]
    half = cv2.resize(bgr, ((bgr.shape[1] + 1) // 2, (bgr.shape[0] + 1) // 2))
    luma = cv2.extractChannel(cv2.transform(bgr, matrix), 0)
    return [np.asarray(plane) for plane in (luma, *cv2.split(cv2.transform(half, matrix))[1:])]


def nvenc_problem(gpu: int = 0) -> str | None:
    """Why this GPU can't encode, found by trying it."""
    try:
        _stream("h264_nvenc", Shape(Size(640, 360), Colours(), SQUARE), Settings(gpu=gpu)).container.close()
    except (av.FFmpegError, ValueError) as error:
        return f"the encoder doesn't open ({first_line(error)})"
    return None


def _open(shape: Shape, settings: Settings) -> av.VideoStream:
    if settings.gpu is not None:
        try:
            return _stream("h264_nvenc", shape, settings)
        except (av.FFmpegError, ValueError):
            pass  # No NVENC, no session to spare, or a size past its limit.
    return _stream("libx264", shape, settings)


def _ticks_per_second(settings: Settings) -> int:
    """A camera's frames must span long outages; a file's, fit NTSC rates."""
    return 1000 if settings.live else 120_000


def _stream(codec: str, shape: Shape, settings: Settings) -> av.VideoStream:
    # The stream is only a template for real containers.
    holder = av.open(io.BytesIO(), "w", "null")
    rate = Fraction(min(max(settings.rate, 1), 240)).limit_denominator(1001)
    stream = holder.add_stream(codec, rate, time_base=Fraction(1, _ticks_per_second(settings)))
    assert isinstance(stream, av.VideoStream)
    context = stream.codec_context
    context.width, context.height = (side + side % 2 for side in shape.size)
    context.sample_aspect_ratio = shape.pixel_aspect
    context.colorspace, context.color_primaries, context.color_trc = _TAGS[shape.colours.matrix]
    context.color_range = 2 if shape.colours.full_range else 1
    context.max_b_frames, context.gop_size = 0, 600
    context.flags |= Flags.global_header
    if codec == "libx264":
        context.thread_count = settings.threads
        context.thread_type = "SLICE" if settings.live else "FRAME"
        context.options = {**_X264, **({"tune": "zerolatency"} if settings.live else {})}
    else:
        context.options = {**_NVENC, "gpu": str(settings.gpu)}
    holder.start_encoding()
    return stream
