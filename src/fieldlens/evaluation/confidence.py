"""Precision, recall and F1 against confidence, and the threshold that they suggest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Floats
from fieldlens.evaluation.matches import Outcome
from fieldlens.runtime.model_file import USUAL_THRESHOLD

CONFIDENCES = np.arange(1, 100) / 100

_F1_TOLERANCE = 0.01


class Curves(NamedTuple):
    """Each has a value for every one of `CONFIDENCES`."""

    precision: Floats
    recall: Floats
    f1: Floats
    count_ratio: Floats


def confidence_curves(outcomes: Sequence[Outcome]) -> Curves:
    scores = np.concatenate([outcome.found.scores for outcome in outcomes])
    is_right = np.concatenate([outcome.is_right for outcome in outcomes])
    objects = max(1, sum(outcome.true_count for outcome in outcomes))
    found, right = (
        len(values) - np.searchsorted(np.sort(values), CONFIDENCES)
        for values in (scores, scores[is_right])
    )
    precision = np.where(found, right / np.maximum(found, 1), np.nan)
    return Curves(precision, right / objects, 2 * right / (found + objects), found / objects)


def choose_threshold(outcomes: Sequence[Outcome]) -> float:
    """Among the thresholds of nearly the best F1, the one that counts most truly."""
    curves = confidence_curves(outcomes)
    if not curves.f1.any():
        return USUAL_THRESHOLD
    is_near_best = curves.f1 >= curves.f1.max() * (1 - _F1_TOLERANCE)
    miscount = np.where(is_near_best, abs(curves.count_ratio - 1), np.inf)
    # Clean data gives a wide plateau, whose middle is safest on new photos.
    tied = CONFIDENCES[miscount == miscount.min()]
    return float(tied[len(tied) // 2])
