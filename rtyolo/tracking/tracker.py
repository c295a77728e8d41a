"""Steady ids for one source's boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import lap
import numpy as np

from rtyolo.detections import Detections
from rtyolo.system.changed import changed
from rtyolo.thresholds import USUAL_SCORES, Scores
from rtyolo.tracking import motion
from rtyolo.tracking.doubles import Claim, is_double

WEAK_SHARE = 0.4
"""A box that scores above this share of `conf` can carry a track on, but can't start one."""
WEAK_SECONDS = 5.0
"""For how long. Otherwise a faint box on the background could hold a track, and its visit, for ever."""
MEMORY_SECONDS = 1.5
"""How long a hidden object keeps its id."""
TRIAL_SECONDS = 0.07
"""How long a new object must stay in sight, and apart from others, to get an id."""
FAINT, FAINT_TRIAL_SECONDS = 0.45, 0.5
"""The same, for a box that scores no more than this: about half of them show nothing."""
SHADOW_SECONDS = 0.4
"""For this long, a new box where a hidden object should be is taken for a part of it."""
LONGEST_STEP_SECONDS = 1.0
"""Motion says little about what lies further ahead."""
USUAL_STEP_SECONDS = 0.04
"""For frames whose times don't advance."""

# Costs, in the units of `motion.surprise`.
LIMIT = 3.25
SWERVE_LIMIT = 6.0
"""For a track that was in sight a frame ago and a confident box, when neither has any other match."""
LEEWAY, SLOW_SECONDS = 0.7, 0.1
"""With frames further apart than this every track is vague, so `LIMIT` rises with the step's logarithm."""
OTHER_CLASS = 1.6
ON_TRIAL = 0.55
WEAK = 1.7
DOUBT = 1.3
"""How fast trust in a box falls as its cost rises: an odd box is often half an object, or two in one."""

_CLASS_COSTS = np.array([0, OTHER_CLASS], np.float32)


@dataclass(slots=True, eq=False)
class Track:
    class_id: int
    """The class that most of its boxes had."""
    label: str
    apart_since: float
    sure: float
    """When it last had a confident box."""
    seen: float
    column: int
    """Its box's place in `Tracker.boxes`, or -1 if the last frame had none for it."""
    id: int = 0
    """0 while on trial."""
    lead: float = 0.5
    """Of its class, in a running majority vote."""


class Tracker:
    """Give it one source's detections, in order. Ids start after `last_id`."""

    def __init__(self, conf: Scores = USUAL_SCORES, last_id: int = 0) -> None:
        self._conf = conf
        self.last_id = last_id
        self.clock = 0.0
        """Seconds followed so far. It advances with every frame, whatever the frames' times do."""
        self.boxes: list[list[float]] = []
        """The last frame's, weak ones too."""
        self.confident: list[bool] = []
        self.ended: list[Track] = []
        """The tracks that the last frame ended."""
        self._tracks: list[Track] = []
        self._states = motion.start(np.empty((4, 0), np.float32))
        self._names: tuple[str, ...] = ()
        self._time: float | None = None
        self._step = math.inf

    def update(self, detections: Detections, seconds: float, afresh: bool = False) -> Detections:
        """The frame at `seconds`: its boxes that score above `conf`, unchanged, with ids and velocities.

        `afresh` first ends every track. Ids are never used again.
        """
        # Still pictures all have the time 0, and the next may show something else.
        at_once = self._time is None or not seconds
        self._advance(seconds, afresh)
        self._names, confident = detections.names, self._conf.passed_by(detections)
        self.boxes, self.confident = detections.boxes.tolist(), confident.tolist()
        scores, class_ids = detections.scores.tolist(), detections.class_ids.tolist()
        measured = motion.measure(detections.boxes)
        rows = self._follow(measured, detections, scores, class_ids)
        if -1 in rows:
            self._start(measured, rows, class_ids)
        tracks = self._tracks
        ids = [tracks[row].id if row >= 0 else 0 for row in rows]
        if 0 in ids:
            self._confirm(rows, ids, scores, class_ids, detections.corners, at_once)
        velocities = motion.velocities(self._states).take(rows, 0) if tracks else detections.boxes * 0
        found = changed(detections, track_ids=np.array(ids, np.int64), velocities=velocities)
        return found if all(self.confident) else found[confident.nonzero()[0]]

    def tracks(self) -> list[Track]:
        """Everything being followed, in sight or not."""
        return self._tracks

    def places(self) -> list[list[float]]:
        """Each track's smoothed centre, width and height."""
        return motion.places(self._states)

    def _advance(self, seconds: float, afresh: bool) -> None:
        before, self._time = self._time, seconds
        if before is None:
            return
        step = seconds - before if seconds > before + 1e-6 else USUAL_STEP_SECONDS
        # One long step is an outage, which ends tracks. Two in a row are a slow detector, which doesn't.
        memory = max(MEMORY_SECONDS, 2.5 * min(step, self._step))
        self.clock, self._step = self.clock + step, step
        oldest = math.inf if afresh else self.clock - memory
        self.ended = [one for one in self._tracks if one.seen < oldest or (one.column < 0 and not one.id)]
        if self.ended:
            ended = set(self.ended)
            self._states = self._states.compress([track not in ended for track in self._tracks], 1)
            self._tracks = [track for track in self._tracks if track not in ended]
        self._states = motion.predict(self._states, min(step, LONGEST_STEP_SECONDS))

    def _follow(
        self, measured: motion.Floats, detections: Detections, scores: list[float], class_ids: list[int]
    ) -> list[int]:
        """Move the tracks to the boxes that they match. Gives each box's track, or -1."""
        tracks, confident, now = self._tracks, self.confident, self.clock
        rows, noise = [-1] * len(scores), [math.inf] * len(tracks)
        if not tracks or not scores:
            for track in tracks:
                track.column = -1
            return rows
        costs = motion.surprise(self._states, measured)
        held = [track.class_id for track in tracks]
        if len({*held, *class_ids}) > 1:
            costs += _CLASS_COSTS.take(np.array(held, np.int32)[:, None] != detections.class_ids)
        if not all(confident):
            costs += np.array([0.0 if sure else WEAK for sure in confident], np.float32)
        for row, track in enumerate(tracks):
            if not track.id:
                costs[row] += ON_TRIAL
        limit = LIMIT
        if self._step > SLOW_SECONDS:
            limit += LEEWAY * math.log(min(self._step, LONGEST_STEP_SECONDS) / SLOW_SECONDS)
        columns = _assign(costs, limit)
        if -1 in columns:
            self._swerve(costs, columns)
        for row, column in enumerate(columns):
            track = tracks[row]
            if column >= 0 and confident[column]:
                track.sure = now
            elif column < 0 or now - track.sure > WEAK_SECONDS:
                track.column = -1
                continue
            track.column, track.seen, rows[column] = column, now, row
            cost = costs.item(row, column)
            noise[row] = 1.0 + DOUBT * cost if cost < limit else 1.0
            if class_ids[column] != track.class_id:
                track.lead -= scores[column]
                if track.lead < 0:
                    track.class_id, track.lead = class_ids[column], -track.lead
                    track.label = self._names[track.class_id]
            elif track.lead < 10.0:
                track.lead += scores[column]
        motion.correct(self._states, measured.take(columns, 1), noise)
        return rows

    def _swerve(self, costs: motion.Floats, columns: list[int]) -> None:
        """Pair what has just vanished with what has just appeared, where there is no other candidate."""
        spare = [column for column in {*range(len(self.boxes))}.difference(columns) if self.confident[column]]
        if not spare:
            return
        near = costs < SWERVE_LIMIT
        for column in spare:
            rows = near[:, column].nonzero()[0].tolist()
            if (
                len(rows) == 1
                and columns[row := rows[0]] < 0 <= self._tracks[row].column
                and near[row].sum() == 1
            ):
                columns[row] = column
                motion.startle(self._states, row)

    def _start(self, measured: motion.Floats, rows: list[int], class_ids: list[int]) -> None:
        if new := [column for column, row in enumerate(rows) if row < 0 and self.confident[column]]:
            for column in new:
                rows[column], class_id, now = len(self._tracks), class_ids[column], self.clock
                self._tracks.append(Track(class_id, self._names[class_id], now, now, now, column))
            self._states = np.concatenate([self._states, motion.start(measured.take(new, 1))], 1)

    def _confirm(
        self,
        rows: list[int],
        ids: list[int],
        scores: list[float],
        class_ids: list[int],
        corners: motion.Floats | None,
        at_once: bool,
    ) -> None:
        """Give ids. A box that may be a double stays on trial, but is followed in case it comes apart."""
        on_trial = [column for column, row in enumerate(rows) if row >= 0 and not ids[column]]
        if not on_trial:
            return
        turned = [None] * len(rows) if corners is None else list(corners.astype(np.float32, order="C"))
        # Whatever has an id comes before every box on trial. Among those, the better score does.
        rivals: list[Claim] = [
            (box, class_ids[column], math.inf if ids[column] else scores[column], turned[column])
            for column, box in enumerate(self.boxes)
        ]
        for track, (x, y, width, height) in zip(self._tracks, self.places(), strict=True):
            if track.column < 0 and track.id and self.clock - track.seen < SHADOW_SECONDS:
                forecast = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
                rivals.append((forecast, track.class_id, math.inf, None))
        for column in on_trial:
            track, score = self._tracks[rows[column]], scores[column]
            trial = 0 if at_once else TRIAL_SECONDS if score > FAINT else FAINT_TRIAL_SECONDS
            if is_double((self.boxes[column], class_ids[column], score, turned[column]), rivals):
                track.apart_since = self.clock
            elif self.confident[column] and self.clock - track.apart_since >= trial:
                ids[column] = track.id = self.last_id = self.last_id + 1


def _assign(costs: motion.Floats, limit: float) -> list[int]:
    """Each row's column, or -1, in the cheapest pairing with no pair that costs more than `limit`."""
    # Capped at the limit, a bad pair costs the same as no pair, and the problem needs no spare rows.
    capped = np.fmin(costs, limit)
    columns = lap.lapjv(capped, extend_cost=len(costs) != costs.shape[1], return_cost=False)[0].tolist()
    cost = costs.item
    return [column if column >= 0 and cost(row, column) < limit else -1 for row, column in enumerate(columns)]
