"""Encoded video and audio, which several containers can share."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import av
from av.stream import Stream

VIDEO, AUDIO = 0, 1


class Chunk(NamedTuple):
    """Never changed. There are no B-frames, so chunks come in the order that they are shown."""

    track: int
    packet: av.Packet[Any]
    ticks: int
    tick: Fraction
    time: float

    @classmethod
    def of(cls, track: int, packet: av.Packet[Any]) -> Chunk:
        ticks, tick = packet.pts or 0, packet.time_base
        return cls(track, packet, ticks, tick, ticks / tick.denominator)


class Muxer:
    """A container whose time starts at `start`."""

    def __init__(
        self,
        file: Any,
        kind: str,
        templates: Sequence[Stream],
        start: float,
        options: dict[str, str],
        comment: str = "",
    ) -> None:
        # Chunks are already in order, and holding any back would lose them in a crash.
        self._container = av.open(
            file, "w", kind, container_options={"max_interleave_delta": "1", "flush_packets": "1", **options}
        )
        self._streams = [self._container.add_stream_from_template(template, True) for template in templates]
        self._start = start
        if comment:
            self._container.metadata["comment"] = comment

    def write(self, chunk: Chunk, duration: int | None = None) -> None:
        packet: av.Packet[Any] = av.Packet(bytes(chunk.packet))
        packet.stream, packet.time_base = self._streams[chunk.track], chunk.tick
        packet.pts = packet.dts = chunk.ticks - round(self._start * chunk.tick.denominator)
        packet.duration = duration or chunk.packet.duration or 0
        packet.is_keyframe = chunk.packet.is_keyframe
        self._container.mux_one(packet)

    def close(self) -> None:
        self._container.close()
