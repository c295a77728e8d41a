"""Steady ids for one source's boxes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import lap
import numpy as np
from numpy.typing import NDArray

from rtyolo.detections import Detections
from rtyolo.geometry import Boxes, iou
from rtyolo.settings.boxes import BoxOptions
from rtyolo.tracking import motion

Indices = NDArray[np.intp]

WEAK_SHARE = 0.4
"""A box that scores above this share of `conf` can carry a track on, but can't start one."""
WEAK_SECONDS = 5.0
"""For how long. Otherwise a faint box on the background could hold a track, and its zone, for ever."""
MEMORY_SECONDS = 1.5
"""How long a hidden object keeps its id."""
TRIAL_SECONDS = 0.07
"""How long a new object must stay in sight to get an id."""
LONGEST_STEP_SECONDS = 1.0
"""Motion says little about what lies further ahead."""
USUAL_STEP_SECONDS = 0.04
"""For frames whose times don't advance."""
TWIN_IOU = 0.7
"""Boxes of two classes that overlap this much are two opinions of one object."""

# Costs, in the units of `motion.surprise`.
LIMIT = 7.0
SWERVE_LIMIT = 13.0
"""For a track that was in sight a frame ago and a confident box, when neither has any other match."""
OTHER_CLASS = 4.0
ON_TRIAL = 2.0

_FACTS = np.dtype(
    [
        ("key", np.int64),  # tells tracks apart before they have ids
        ("id", np.int64),
        ("born", np.float64),
        ("seen", np.float64),
        ("sure", np.float64),  # when it last had a confident box
        ("class_id", np.int32),
        ("lead", np.float32),  # of that class, in a running majority vote
    ]
)


class Track(NamedTuple):
    key: int
    id: int
    """0 while on trial."""
    class_id: int
    """The class that most of its boxes had."""
    box: list[float]
    """Smoothed."""
    unseen_seconds: float


class Tracker:
    """Give it one source's detections, in order. As in ByteTrack, confident boxes are matched first."""

    def __init__(self, conf: float = BoxOptions.conf) -> None:
        self.conf = conf
        self._states = motion.start(np.empty((4, 0), np.float32))
        self._facts = np.empty(0, _FACTS)
        self._last_key = self._last_id = 0
        self._time: float | None = None
        self._step = math.inf
        self.clock = 0.0
        """Seconds followed so far. It advances with every frame, whatever the frames' times do."""

    def update(self, detections: Detections, seconds: float) -> Detections:
        """The frame at `seconds`: its boxes that score above `conf`, unchanged, with ids and velocities."""
        first = self._time is None
        self._advance(seconds)
        measured = motion.measure(detections.boxes)
        confident, distinct = detections.scores > self.conf, _distinct(detections)
        rows, columns = self._match(
            measured, detections.class_ids, confident & distinct, ~confident & distinct
        )
        self._states[:, :, rows] = motion.correct(self._states[:, :, rows], measured[:, columns])
        self._facts["seen"][rows] = self.clock
        self._vote(rows, detections.class_ids[columns], detections.scores[columns])

        unclaimed = confident & distinct
        unclaimed[columns] = False
        if len(new := np.flatnonzero(unclaimed)):
            rows = np.concatenate([rows, self._start(measured[:, new], detections, new)])
            columns = np.concatenate([columns, new])
        sure = rows[confident[columns]]
        self._facts["sure"][sure] = self.clock
        self._confirm(sure, at_once=first)

        ids, velocities = np.zeros(len(detections), np.int64), np.zeros((len(detections), 4), np.float32)
        ids[columns], velocities[columns] = self._facts["id"][rows], motion.velocities(self._states)[rows]
        self._keep((self._facts["id"] > 0) | (self._facts["seen"] == self.clock))
        return replace(detections, track_ids=ids, velocities=velocities)[confident]

    def tracks(self) -> list[Track]:
        """Everything being followed, in sight or not."""
        facts = self._facts
        columns = (
            facts["key"],
            facts["id"],
            facts["class_id"],
            motion.boxes(self._states),
            self.clock - facts["seen"],
        )
        return [Track(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    def forget(self) -> None:
        """End every track. Ids are never used again."""
        self._keep(np.zeros(len(self._facts), bool))

    def _advance(self, seconds: float) -> None:
        if self._time is not None:
            step = seconds - self._time if seconds > self._time + 1e-6 else USUAL_STEP_SECONDS
            # One long step is an outage, which ends tracks. Two in a row are a slow detector, which doesn't.
            memory = max(MEMORY_SECONDS, 2.5 * min(step, self._step))
            self.clock, self._step = self.clock + step, step
            self._keep(self.clock - self._facts["seen"] <= memory)
            motion.predict(self._states, min(step, LONGEST_STEP_SECONDS))
        self._time = seconds

    def _match(
        self,
        measured: Boxes,
        class_ids: NDArray[np.int32],
        strong: NDArray[np.bool_],
        weak: NDArray[np.bool_],
    ) -> tuple[Indices, Indices]:
        """Pairs of tracks and boxes."""
        costs = motion.surprise(self._states, measured)
        costs += np.float32(OTHER_CLASS) * (self._facts["class_id"][:, None] != class_ids)
        costs[self._facts["id"] == 0] += ON_TRIAL
        free, unclaimed = np.ones(len(self._facts), bool), np.ones(len(class_ids), bool)
        in_sight = self.clock - self._facts["seen"] < 1.5 * self._step
        lately_sure = self.clock - self._facts["sure"] <= WEAK_SECONDS
        rounds = (free, strong, LIMIT), (lately_sure, weak, LIMIT), (in_sight, strong, SWERVE_LIMIT)
        pairs = []
        for tracks, boxes, limit in rounds:
            rows, columns = _assign(costs, tracks & free, boxes & unclaimed, limit)
            free[rows] = unclaimed[columns] = False
            pairs.append((rows, columns))
        rows, columns = np.concatenate(pairs, axis=1)
        return rows, columns

    def _vote(self, rows: Indices, class_ids: NDArray[np.int32], scores: NDArray[np.float32]) -> None:
        held = self._facts["class_id"][rows]
        lead = self._facts["lead"][rows] + np.where(held == class_ids, scores, -scores)
        self._facts["class_id"][rows] = np.where(lead < 0, class_ids, held)
        self._facts["lead"][rows] = np.minimum(np.abs(lead), 10)

    def _start(self, measured: Boxes, detections: Detections, columns: Indices) -> Indices:
        facts = np.zeros(len(columns), _FACTS)
        facts["key"] = self._last_key + 1 + np.arange(len(columns))
        facts["born"] = facts["seen"] = self.clock
        facts["class_id"], facts["lead"] = detections.class_ids[columns], detections.scores[columns]
        self._last_key += len(columns)
        self._facts = np.concatenate([self._facts, facts])
        self._states = np.concatenate([self._states, motion.start(measured)], axis=2)
        return np.arange(len(self._facts) - len(columns), len(self._facts))

    def _confirm(self, rows: Indices, at_once: bool) -> None:
        rows = rows[self._facts["id"][rows] == 0]
        if not at_once:
            rows = rows[self.clock - self._facts["born"][rows] >= TRIAL_SECONDS]
        self._facts["id"][rows] = self._last_id + 1 + np.arange(len(rows))
        self._last_id += len(rows)

    def _keep(self, wanted: NDArray[np.bool_]) -> None:
        if not wanted.all():
            self._facts, self._states = self._facts[wanted], self._states.compress(wanted, axis=2)


def _distinct(detections: Detections) -> NDArray[np.bool_]:
    """False for a box that repeats a better one under another class, as "truck" often does "car"."""
    class_ids, scores = detections.class_ids, detections.scores
    distinct = np.ones(len(detections), bool)
    if (class_ids != class_ids[:1]).any():
        a, b = np.nonzero(iou(detections.boxes, detections.boxes) > TWIN_IOU)
        twins = (a < b) & (class_ids[a] != class_ids[b])
        distinct[np.where(scores[a] < scores[b], a, b)[twins]] = False
    return distinct


def _assign(
    costs: NDArray[np.float32], tracks: NDArray[np.bool_], boxes: NDArray[np.bool_], limit: float
) -> tuple[Indices, Indices]:
    """The cheapest pairing of the chosen tracks and boxes, with no pair that costs more than `limit`."""
    possible = (costs < limit) & tracks[:, None] & boxes
    rows, columns = np.flatnonzero(possible.any(1)), np.flatnonzero(possible.any(0))
    if not len(rows):
        return rows, columns
    # Capped at the limit, a bad pair costs the same as no pair, and the problem needs no spare rows.
    capped = np.minimum(costs[rows][:, columns], limit)
    chosen = lap.lapjv(capped, extend_cost=True, return_cost=False)[0]
    rows, columns = rows[chosen >= 0], columns[chosen[chosen >= 0]]
    good = possible[rows, columns]
    return rows[good], columns[good]
