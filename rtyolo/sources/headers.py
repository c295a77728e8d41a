"""What a video stream says about itself: its parameter sets, and copies of its description."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import av

_START = b"\0\0\1"
_SEARCHED_BYTES = 4096
"""Parameter sets come before a keyframe's picture."""


def twin(stream: av.VideoStream) -> av.VideoStream:
    """The same stream with a software decoder of its own, in a container that outlives the original's."""
    return av.open(io.BytesIO(), "w", "null").add_stream_from_template(stream, opaque=True)


class Headers:
    """Follows an H.264 or H.265 stream's parameter sets, which any keyframe may replace."""

    def __init__(self, codec: av.VideoCodecContext) -> None:
        self._name = codec.name
        self.stored = codec.extradata or b""
        """As a container keeps them."""
        self._in_band = b""

    def changed_by(self, keyframe: av.Packet[Any]) -> bool:
        if self._name not in ("h264", "hevc"):
            return False
        before = self.stored, self._in_band
        if keyframe.has_sidedata("new_extradata"):
            self.stored = bytes(keyframe.get_sidedata("new_extradata"))
        units = self._units(bytes(memoryview(keyframe)[:_SEARCHED_BYTES]))
        sets = [unit for unit in units if unit and self._is_parameter_set(unit[0])]
        if len(sets) > 1:  # One alone only changes how pictures are packed.
            self._in_band = b"".join(b"\0" + _START + unit for unit in sets)
            self.stored = self.stored if self._has_lengths else self._in_band
        return before != (self.stored, self._in_band)

    @property
    def _has_lengths(self) -> bool:
        """MP4 and its kin put a length before each unit, where others put a start code."""
        return self.stored[:1] == b"\1"

    def _is_parameter_set(self, first: int) -> bool:
        return first & 31 in (7, 8) if self._name == "h264" else first >> 1 in (32, 33, 34)

    def _units(self, data: bytes) -> Iterator[bytes]:
        if not self._has_lengths:
            yield from (unit.rstrip(b"\0") for unit in data.split(_START)[1:])
            return
        at = 4
        while at < len(data):
            length = int.from_bytes(data[at - 4 : at])
            yield data[at : at + length]
            at += length + 4
