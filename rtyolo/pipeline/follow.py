"""The stage after the detector: tracking and counting for one source."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from rtyolo.geometry import Size
from rtyolo.results import Result
from rtyolo.settings.options import SourceOptions
from rtyolo.thresholds import Thresholds

if TYPE_CHECKING:
    from rtyolo.tracking.counting import Counting
    from rtyolo.tracking.tracker import Tracker


class Follower:
    def __init__(self, options: SourceOptions, thresholds: Thresholds) -> None:
        self.thresholds = thresholds
        """What the detector should use. The tracker wants weaker boxes than it gives back."""
        self._tracker: Tracker | None = None
        self._counting: Counting | None = None
        self._size: Size | None = None
        if options.track or options.lines or options.zones:
            from rtyolo.tracking import counting, tracker

            self._tracker = tracker.Tracker(thresholds.conf)
            self.thresholds = replace(thresholds, conf=thresholds.conf * tracker.WEAK_SHARE)
            if options.lines or options.zones:
                self._counting = counting.Counting(options.lines, options.zones)

    def follow(self, result: Result) -> Result:
        """Add ids, velocities, events and the tally. Results must come in order."""
        if self._tracker is None:
            return result
        if result.size != self._size:
            self._size = result.size
            self._tracker.forget()
        detections = self._tracker.update(result.detections, result.time)
        if self._counting is None:
            return replace(result, detections=detections)
        events = self._counting.update(self._tracker.tracks(), result, self._tracker.clock)
        return replace(result, detections=detections, events=events, tally=self._counting.tally)
