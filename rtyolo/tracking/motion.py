"""Where boxes are heading: a Kalman filter in seconds, for all tracks at once.

A box is its centre, width and height, each filtered apart. Noise is in shares of the box's diagonal, so near
and far objects, and all resolutions, behave alike. Sizes are not logarithms: a box that the picture's edge
cuts off grows by so many pixels a second, not by a ratio.

With a dozen boxes the cost is the number of NumPy calls, so every linear step is one matrix product.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rtyolo.geometry import Boxes

Floats = NDArray[np.float32]

# Standard deviations for x, y, width and height.
JITTER = np.array([0.04, 0.04, 0.07, 0.075])  # of a detector's box
FIRST_SPEED = np.array([0.8, 0.5, 0.12, 0.12])  # of an object seen once, a second
WANDER = np.array([0.037, 0.037, 0.07, 0.07])  # of the box about its course, after a second
SWERVE = np.array([0.17, 0.12, 0.03, 0.03])  # of its speed, after a second

FADE = 1.3
"""How fast a change of size dies away, a second."""
TAILS = 4
"""Degrees of freedom of the Student's t that scores a match: a half-hidden object's box is far off."""
VAGUENESS = 0.46
"""What a match costs for each unit of the logarithm of the track's variance."""

# The rows of the states, which have a column for each track. Variances are in units of the jitter's.
_VALUE, _SPEED, _VARIANCE, _COVARIANCE, _SPEED_VARIANCE, _SPREAD = (slice(n, n + 4) for n in range(0, 24, 4))
_ONE, _ROWS = 24, 25

_FROM_CORNERS = np.array([[0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [-1, 0, 1, 0], [0, -1, 0, 1]], np.float32)
_TO_CORNERS = np.linalg.inv(_FROM_CORNERS).T.copy()
_DIAGONAL = np.zeros((4, _ROWS), np.float32)
_DIAGONAL[:, [2, 3, _ONE]] = 1
_WEIGHTS, _UNIT = np.array([1, 1, 1, 1, VAGUENESS], np.float32), np.array(1, np.float32)


def measure(boxes: Boxes) -> Floats:
    """[n, 4] corners as [4, n] measurements."""
    return _FROM_CORNERS.dot(boxes.T)


def start(measured: Floats) -> Floats:
    states = np.zeros((_ROWS, measured.shape[1]), np.float32)
    states[_VALUE], states[_VARIANCE], states[_ONE] = measured, 1, 1
    states[_SPEED_VARIANCE] = np.square(FIRST_SPEED / JITTER)[:, None]
    return states


def startle(states: Floats, column: int) -> None:
    """Trust the next box more than this track's course."""
    variance, speed_variance = states[_VARIANCE, column], states[_SPEED_VARIANCE, column]
    speed_variance += np.square(FIRST_SPEED / JITTER)
    states[_COVARIANCE, column] += 0.2 * speed_variance
    variance += 0.08 * speed_variance


def predict(states: Floats, seconds: float) -> Floats:
    return _transition(round(seconds * 1000)).dot(states)


@lru_cache(maxsize=256)
def _transition(milliseconds: int) -> Floats:
    t, same = milliseconds / 1000, np.eye(4)
    wander, swerve = np.square(WANDER / JITTER), np.square(SWERVE / JITTER)
    step = np.eye(_ROWS, dtype=np.float32)
    step[_SPEED, _SPEED] = np.diag(np.exp([0, 0, -FADE * t, -FADE * t]))
    step[_VALUE, _SPEED] = step[_SPEED, _SPEED] * t
    step[_VARIANCE, _COVARIANCE], step[_VARIANCE, _SPEED_VARIANCE] = same * 2 * t, same * t * t
    step[_COVARIANCE, _SPEED_VARIANCE] = same * t
    step[_VARIANCE, _ONE] = wander * t + swerve * t**3 / 3
    step[_COVARIANCE, _ONE], step[_SPEED_VARIANCE, _ONE] = swerve * t * t / 2, swerve * t
    # How far off the next box may be: the forecast's doubt, and the detector's.
    step[_SPREAD] = (step[_VARIANCE] + step[_ONE]) * (TAILS * JITTER**2)[:, None]
    return step


def surprise(states: Floats, measured: Floats) -> Floats:
    """For each track and box, the negative log-likelihood of the match, up to scale: 0 at best.

    A track that is less sure of its place reaches further, but pays for it, so it can't steal a box
    from one that expected it.
    """
    spread = _DIAGONAL.dot(states * states) * states[_SPREAD]
    tracks, boxes = states.shape[1], measured.shape[1]
    terms = np.empty((5, tracks, boxes), np.float32)
    terms[4] = states[_VARIANCE.start, :, None]
    errors = np.subtract(measured[:, None], states[_VALUE, :, None], terms[:4])
    errors *= errors
    errors /= spread[:, :, None]
    terms += _UNIT
    costs: Floats = _WEIGHTS.dot(np.log(terms, terms).reshape(5, -1))
    return costs.reshape(tracks, boxes)


def correct(states: Floats, measured: Floats, noise: list[float]) -> None:
    """`noise` is each box's variance, in units of the jitter's. Infinity leaves a track as it is."""
    value, speed = states[_VALUE], states[_SPEED]
    variance, covariance, speed_variance = states[_VARIANCE], states[_COVARIANCE], states[_SPEED_VARIANCE]
    error, total = measured - value, variance + np.array(noise, np.float32)
    gain, speed_gain = variance / total, covariance / total
    value += gain * error
    speed += speed_gain * error
    speed_variance -= speed_gain * covariance
    covariance -= gain * covariance
    variance -= gain * variance


def places(states: Floats) -> list[list[float]]:
    """Each track's x, y, width and height."""
    return states[_VALUE].T.tolist()


def velocities(states: Floats) -> Boxes:
    """Of x1, y1, x2 and y2, in pixels a second."""
    return states[_SPEED].T.dot(_TO_CORNERS)
