"""Keeps a camera live on a machine that can't decode it as fast as it comes."""

_MOST_SECONDS = 2.0
_LONGEST_STEP = 10.0


class Backlog:
    """How far our own slowness has put us behind. A late network or a drifting clock adds nothing to it."""

    def __init__(self) -> None:
        self.behind = 0.0
        self._stamp: float | None = None
        self._shedding = False
        self.step = 0.0
        """Seconds of video from the packet before."""

    def admits(self, stamp: float | None, is_keyframe: bool, busy: float, waited: float) -> bool:
        """Whether to decode this packet, given how the time since the last one was spent."""
        last, self._stamp = self._stamp, stamp
        if stamp is None or last is None:
            self.step = 0
        else:  # B-frames step backwards, and the next frame makes up for it.
            self.step = stamp - last if abs(stamp - last) < _LONGEST_STEP else 0
            self.behind = max(self.behind + busy - waited - self.step, 0)
        if self.behind > _MOST_SECONDS:
            self._shedding = True
        elif is_keyframe and self.behind < _MOST_SECONDS / 4:
            self._shedding = False
        return not self._shedding
