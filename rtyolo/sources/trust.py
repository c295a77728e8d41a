"""NVDEC gives garbage for some streams, such as monochrome H.264, with no error. So each is tried first."""

from __future__ import annotations

from typing import Any

import av
import cv2
from av.video.reformatter import VideoReformatter

from rtyolo.geometry import SQUARE, Size
from rtyolo.sources.frames import to_picture
from rtyolo.sources.headers import Headers
from rtyolo.sources.nvdec import check_gpu

Frames = list[av.VideoFrame]

_MOST_DELAY = 18
"""Frames that one decoder may give before the other has given any."""
_COMPARED = Size(256, 256)
_MOST_DIFFERENCE = 3.0
"""In levels, on average. Older codecs leave rounding to the decoder, and it may resample chroma."""


class CheckedDecoder:
    """Runs both decoders until each has a picture, and keeps NVDEC only if the two agree.

    The trial is held again whenever the stream's parameters change.
    """

    def __init__(self, hardware: av.VideoCodecContext, software: av.VideoCodecContext, gpu: int) -> None:
        self._hardware, self._software, self._gpu = hardware, software, gpu
        software.thread_count = 1  # Most streams need it for one picture only.
        self._headers = Headers(software)
        self._chosen: av.VideoCodecContext | None = None
        self._trial: tuple[Frames, Frames] = [], []
        self._form: tuple[Any, ...] | None = None
        self._recent: list[av.Packet[Any]] = []
        """The packets from the latest keyframe on, while they are few."""

    def decode(self, packet: av.Packet[Any] | None) -> Frames:
        earlier: Frames = []
        if packet is not None and packet.is_keyframe:
            if self._headers.changed_by(packet) and (self._chosen is not None or any(self._trial)):
                earlier = self.decode(None)
                self._retry()
            self._recent = [packet]
        elif packet is not None and self._recent:
            self._recent = [*self._recent, packet] if len(self._recent) < _MOST_DELAY else []
        if self._chosen is None:
            return earlier + self._try(packet)
        frames = self._chosen.decode(packet)
        # Other codecs' headers aren't read, so their changes show only in what comes out.
        changed = next((n for n, frame in enumerate(frames) if _form(frame) != self._form), None)
        if changed is None or packet is None or not self._recent:
            self._form = self._form if changed is None else _form(frames[-1])
            return frames
        self._retry()
        return frames[:changed] + [frame for again in self._recent for frame in self._try_or_decode(again)]

    def flush_buffers(self) -> None:
        self._hardware.flush_buffers()
        self._software.flush_buffers()

    def _retry(self) -> None:
        self.flush_buffers()
        self._chosen = None

    def _try_or_decode(self, packet: av.Packet[Any]) -> Frames:
        return self._try(packet) if self._chosen is None else self._chosen.decode(packet)

    def _try(self, packet: av.Packet[Any] | None) -> Frames:
        found, expected = self._trial
        try:
            found += self._hardware.decode(packet)
        except av.FFmpegError:  # If the packet is to blame, the other decoder will say so.
            check_gpu(self._gpu)
        expected += self._software.decode(packet)
        waiting = packet is not None and max(len(found), len(expected)) <= _MOST_DELAY
        if not (found or expected) or (waiting and not (found and expected)):
            return []
        trusted = bool(found and expected) and self._agree(found[0], expected[0])
        (self._software if trusted else self._hardware).flush_buffers()
        self._chosen, frames = (self._hardware, found) if trusted else (self._software, expected)
        self._trial, self._form = ([], []), _form(frames[-1]) if frames else None
        return frames

    def _agree(self, found: av.VideoFrame, expected: av.VideoFrame) -> bool:
        ours, theirs = (to_picture(one, SQUARE, VideoReformatter(), self._gpu) for one in (found, expected))
        difference = cv2.absdiff(ours.to_bgr(_COMPARED), theirs.to_bgr(_COMPARED))
        same_frame = (ours.size, found.pts) == (theirs.size, expected.pts)
        return same_frame and float(difference.mean()) <= _MOST_DIFFERENCE


def _form(frame: av.VideoFrame) -> tuple[Any, ...]:
    return frame.width, frame.height, (frame.sw_format or frame.format).name
