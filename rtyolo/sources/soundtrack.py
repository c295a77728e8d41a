"""Gives a source's audio its place beside the video."""

from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np
from av import AudioFrame

from rtyolo.sources.reader import Heard, Reader, Sound
from rtyolo.sources.timeline import Timeline

_STRAY_SECONDS = 5.0
_AUDIBLE_DRIFT = 0.01
"""Below this, a recording's rare cut or patch of silence is heard less than stretching would be."""


class Soundtrack:
    """A camera's audio starts where its stamps put it, and is then held to the machine's clock as the video
    is. So the two stay together whether one of them is stamped at the wrong speed, or both.
    """

    def __init__(self, reader: Reader, video: Timeline) -> None:
        self._reader, self._video = reader, video
        self._waiting: deque[Heard] = deque(maxlen=256)
        self.reset()

    def reset(self) -> None:
        """The connection has ended, or its frames so far were let go."""
        self._waiting.clear()
        self._own: Timeline | None = None
        self._length, self._stretch = 0.0, 1.0

    def place(self, sound: Heard | None = None) -> Iterator[Sound]:
        """Call it after frames too, since audio often comes before the first is out of the decoder."""
        if sound:
            self._waiting.append(sound)
        while self._waiting and (offset := self._video.offset) is not None:
            samples, stamp, arrived = self._waiting.popleft()
            at = None if stamp is None else stamp + offset
            if at is not None and abs(at - self._video.time) > _STRAY_SECONDS + self._video.step:
                at = None
            if self._reader.live and stamp is not None:
                yield self._held(samples, stamp, arrived, self._video.time if at is None else at)
            else:
                yield Sound(samples, at)

    def _held(self, samples: AudioFrame, stamp: float, arrived: float, start: float) -> Sound:
        length = samples.samples / samples.sample_rate
        if self._own is None:
            self._own = Timeline(SimpleNamespace(live=True, rate=1 / length, splices=False), start)
            self._own.slack = self._video.slack
        before, time = self._own.time, self._own.place(stamp, arrived, self._video.queued)
        if self._length:
            self._stretch += (min((time - before) / self._length, 8) - self._stretch) / 4
        self._length = length
        drifting = abs(self._own.speed - 1) > _AUDIBLE_DRIFT
        return Sound(_stretched(samples, self._stretch) if drifting else samples, time)


def _stretched(sound: AudioFrame, factor: float) -> AudioFrame:
    stored, count = sound.to_ndarray(), max(round(sound.samples * factor), 1)
    channels = stored if sound.format.is_planar else stored.reshape(sound.samples, -1).T
    places = np.arange(count) * (sound.samples / count)
    made = np.stack([np.interp(places, np.arange(sound.samples), one) for one in channels]).astype(
        stored.dtype
    )
    packed = made if sound.format.is_planar else made.T.reshape(1, -1)
    stretched = AudioFrame.from_ndarray(np.ascontiguousarray(packed), sound.format.name, sound.layout.name)
    stretched.sample_rate = sound.sample_rate
    return stretched
