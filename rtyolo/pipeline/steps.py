"""What happens to a source's results after the detector: plain functions, run in frame order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rtyolo.detections import Detections
from rtyolo.errors import UsageError
from rtyolo.geometry import Size
from rtyolo.results import Event, Result
from rtyolo.settings.options import SourceOptions
from rtyolo.status import SourceStatus

if TYPE_CHECKING:
    from rtyolo.detect.detector import Detector
    from rtyolo.pipeline.protocol import CallerStep

Step = Callable[[Result], Result]


class Steps(list[Step]):
    """The caller's own, then tracking, then counting."""

    def __init__(
        self,
        options: SourceOptions,
        detector: Detector,
        callers: Sequence[CallerStep] = (),
        earlier: SourceStatus | None = None,
    ) -> None:
        self.thresholds = thresholds = detector.thresholds(options)
        """What the detector should use. The tracker wants weaker boxes than it gives back."""
        self._size: Size | None = None
        self.extend(partial(_callers, step) for step in callers)
        if options.track or options.lines or options.zones:
            from rtyolo.tracking import counting, tracker

            self._tracker = tracker.Tracker(thresholds.conf)
            self._tracker._last_id = earlier.last_track_id if earlier else 0
            self.thresholds = replace(thresholds, conf=thresholds.conf * tracker.WEAK_SHARE)
            self.append(self._track)
            if options.lines or options.zones:
                self._counting = counting.Counting(options.lines, options.zones)
                self.append(self._count)

    @property
    def last_track_id(self) -> int:
        return self._tracker._last_id if hasattr(self, "_tracker") else 0

    def closing_events(self) -> Sequence[Event]:
        """After the source's last result."""
        return ()

    def _track(self, result: Result) -> Result:
        if result.size != self._size:
            self._size = result.size
            self._tracker.forget()
        return replace(result, detections=self._tracker.update(result.detections, result.time))

    def _count(self, result: Result) -> Result:
        events = self._counting.update(self._tracker.tracks(), result, self._tracker.clock)
        return replace(result, events=events, tally=self._counting.tally)


def _callers(step: CallerStep, result: Result) -> Result:
    found = step(result)
    if found is None:
        return result
    if not isinstance(found, Detections):
        name = getattr(step, "__name__", type(step).__name__)
        raise UsageError(f"the step {name} returned a {type(found).__name__}, not Detections or None.")
    return replace(result, detections=found)
