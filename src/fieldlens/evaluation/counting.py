"""Calibrate a model's scores so that they add up to the count, and say how far that can be off."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Floats
from fieldlens.evaluation.matches import Outcome
from fieldlens.runtime.calibration import Calibration, expected_count, logit

_SLOPE = 2.0
"""The loss teaches a score to be a box's IoU, so scores are about half as sharp as chances."""
_LEAST_MIDPOINT, _MOST_MIDPOINT = logit([0.01, 0.9])
_LEAST_SCORE = 0.003
"""Lower ones count at no midpoint, and are most of the boxes."""
_OPTIMISM, _MEMORISED_AT = 0.3, 70
"""Once an object has had so many patches, its photo scores so much higher than a new one."""
_TRAINING_WORTH, _OBJECTS_A_PHOTO = 100, 30
"""In validation objects. Those of one photo err together, and tell no more than so many."""
_OBJECT_NOISE, _PHOTO_NOISE, _LEAST_MARGIN, _USUAL_F1 = 3.0, 0.3, 0.04, 0.7


class Trust(NamedTuple):
    """Margins are shares of a total over new photos like the training ones."""

    objects: int
    """That were labelled."""
    margin: float
    margin_with_four_times: float
    """As many labels, on four times as many photos."""

    def __str__(self) -> str:
        if self.margin >= 1:
            return "counts cannot be trusted yet: train for longer, or label more photos"
        return (
            f"a total over like photos is likely within {self.margin:.0%}; with "
            f"{4 * self.objects:,} labels in place of {self.objects:,}, within "
            f"{self.margin_with_four_times:.0%}. `fieldlens estimate` measures it"
        )


def trust_in(objects: int, photos: int, f1: float) -> Trust:
    """A rule of thumb, checked by benchmarks/counts.py. `f1` is on validation data."""
    noise = math.hypot(_OBJECT_NOISE / math.sqrt(objects), _PHOTO_NOISE / math.sqrt(photos))
    odds = (1 - f1) / max(f1, 1e-3) / ((1 - _USUAL_F1) / _USUAL_F1)
    noise *= math.sqrt(max(0.5, odds))
    now, later = (
        min(1.0, round(math.hypot(part, _LEAST_MARGIN), 2)) for part in (noise, noise / 2)
    )
    return Trust(objects, now, later)


def fit_calibration(
    val: Sequence[Outcome], train: Sequence[Outcome], patches_per_object: float
) -> Calibration:
    """From all the labels: validation is fair but small, and the training photos flatter."""
    objects = sum(outcome.true_count for outcome in val)
    worth = 1 / (1 / max(1, objects) + 1 / (_OBJECTS_A_PHOTO * len(val)))
    optimism = _OPTIMISM * min(1, patches_per_object / _MEMORISED_AT)
    midpoints = _counting_midpoint(val), _counting_midpoint(train) - optimism
    return _with_midpoint(np.average(midpoints, weights=(worth, _TRAINING_WORTH)))


def recalibrated(
    calibration: Calibration, original: Sequence[Outcome], changed: Sequence[Outcome]
) -> Calibration:
    """For a changed model, such as a quantised one, to count as the original does."""
    own = calibration.scores(_scores(changed))
    return _with_midpoint(_midpoint_for(own, expected_count(_scores(original))))


def threshold_of(calibration: Calibration) -> float:
    """The network's own score that stands for an even chance."""
    return round(float(calibration.scores(0.5)), 4)


def _counting_midpoint(outcomes: Sequence[Outcome]) -> float:
    return _midpoint_for(_scores(outcomes), sum(outcome.true_count for outcome in outcomes))


def _midpoint_for(scores: Floats, count: float) -> float:
    """The logit of the score that must stand for an even chance, if they are to add up to `count`.

    Clean data is counted rightly over a wide range, whose middle is safest on new photos.
    """
    scores = scores[scores > _LEAST_SCORE]
    midpoints = np.linspace(_LEAST_MIDPOINT, _MOST_MIDPOINT, 200)
    sums = [expected_count(_with_midpoint(one).probabilities(scores)) for one in midpoints]
    misses = abs(np.subtract(sums, count))
    return float(np.median(midpoints[misses <= misses.min() + 0.01 * count]))


def _with_midpoint(midpoint: float) -> Calibration:
    return Calibration(_SLOPE, round(-_SLOPE * float(midpoint), 4))


def _scores(outcomes: Sequence[Outcome]) -> Floats:
    return np.concatenate([outcome.found.scores for outcome in outcomes])
