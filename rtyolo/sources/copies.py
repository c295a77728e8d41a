"""Gives a source's own packets the times of their frames, so that they can be recorded without encoding."""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, cast

import av
from av.container import OutputContainer

from rtyolo.picture import Picture
from rtyolo.sources.clock import TICK
from rtyolo.sources.headers import twin
from rtyolo.sources.reader import Coded, Stored
from rtyolo.sources.timeline import Timeline

_MOST_DELAY = 32
"""No decoder holds more frames, so a packet that so many have overtaken will give none."""
_MOST_PACKETS = 4096


@dataclass
class _Entry:
    packet: Stored
    time: float | None = None
    form: tuple[int, int, Fraction] | None = None
    """Its frame's stored width and height, and a pixel's shape."""


class Copies:
    """Packets wait, in decoding order, until their frames have had their turn on the timeline."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._waiting: deque[_Entry] = deque()
        self._stream: av.VideoStream | None = None
        self._identity: tuple[Any, ...] = ()
        self._decode_time = -float("inf")
        self._times: list[float] = []
        """A heap of the latest frames' times, which become the next packets' decoding times."""
        self._latest: _Entry | None = None
        """Of this connection's frames."""
        self._reordering = 0
        self._joined = False

    def add(self, packet: Stored) -> None:
        if self._latest is None and packet.keyframe:  # Frames are being let go; some may be in the decoder.
            self._drop_to_keyframe(len(self._waiting) - 1)
        if len(self._waiting) == _MOST_PACKETS:
            self._waiting.clear()
            self._joined = False
        self._waiting.append(_Entry(packet))
        self._reordering = packet.reordering

    def after(self, stamp: float | None, picture: Picture) -> Iterator[Coded]:
        """Call it once the timeline has placed a frame, with the stamp that the frame came with."""
        untimed = [(index, entry) for index, entry in enumerate(self._waiting) if entry.time is None]
        found = next((pair for pair in untimed if pair[1].packet.stamp == stamp), None)
        found = found or next(
            (pair for pair in untimed[-self._reordering - 1 :] if pair[1].packet.stamp is None), None
        )
        found = found or (untimed[0] if untimed and len(untimed) > _MOST_DELAY else None)
        if not found:
            return
        index, entry = found
        rows, columns = picture.planes[0].shape[:2]
        aspect = 1 / picture.pixel_aspect if picture.turns % 2 else picture.pixel_aspect
        entry.time, entry.form = self._timeline.time, (columns, rows, aspect)
        if self._latest is None:
            index -= self._drop_to_keyframe(index)
        self._latest = entry
        while self._waiting:
            head = self._waiting[0]
            later = None not in (head.packet.stamp, stamp) and head.packet.stamp > stamp  # type: ignore[operator]
            if head.time is None and (index <= 0 or (later and index < _MOST_DELAY)):
                return
            yield from self._release(index)
            index -= 1

    def end(self) -> Iterator[Coded]:
        """At the end of a connection: the packets that the frames so far depend on."""
        while any(entry.time is not None for entry in self._waiting):
            yield from self._release(0)
        self._waiting.clear()
        self._times, self._latest, self._joined = [], None, False

    def _drop_to_keyframe(self, index: int) -> int:
        count = max((n for n in range(index + 1) if self._waiting[n].packet.keyframe), default=0)
        for _ in range(count):
            self._waiting.popleft()
        return count

    def _release(self, frames_back: int) -> Iterator[Coded]:
        entry, latest, timeline = self._waiting.popleft(), self._latest, self._timeline
        assert latest and latest.time is not None and latest.form
        packet, time = entry.packet, entry.time
        if time is None and packet.stamp is not None and latest.packet.stamp is not None:
            time = latest.time + min((packet.stamp - latest.packet.stamp) * timeline.speed, 2)
        elif time is None:
            time = latest.time - frames_back * timeline.step
        if packet.keyframe:
            self._describe(packet, entry.form or latest.form)
            self._joined = True
        if not (self._joined and self._stream):
            return
        heapq.heappush(self._times, time)
        early = self._reordering + 1 - len(self._times)
        due = self._times[0] - early * timeline.step if early > 0 else heapq.heappop(self._times)
        self._decode_time = max(min(due, time), self._decode_time + TICK / 10)
        yield Coded(
            packet.data, packet.keyframe, max(time, self._decode_time), self._decode_time, self._stream
        )

    def _describe(self, packet: Stored, form: tuple[int, int, Fraction]) -> None:
        """RTSP's description may lack the size and the headers, and either may change in the stream."""
        # A player follows the headers that come within keyframes, so only others need a new file.
        within = packet.headers[-8:] in packet.data[:4096]
        identity = packet.stream.codec_context.name, form, packet.headers[:1], within or packet.headers
        if identity != self._identity:
            self._identity, self._stream = identity, twin(packet.stream)
            codec = self._stream.codec_context
            codec.width, codec.height, codec.sample_aspect_ratio = form
            codec.extradata = packet.headers
            cast(OutputContainer, self._stream.container).start_encoding()  # It takes up the changes.
