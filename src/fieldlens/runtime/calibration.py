"""From a network's scores to probabilities, and from those to the boxes that are counted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fieldlens.core.arrays import Floats
from fieldlens.core.detections import Detections

LEAST_COUNTED = 0.1
"""Less likely boxes add nothing to a count, or a large enough empty field would hold a fruit."""


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: a straight line from the logit of a score to that of a probability."""

    slope: float = 1.0
    offset: float = 0.0

    def probabilities(self, scores: ArrayLike) -> Floats:
        return sigmoid(self.slope * logit(scores) + self.offset).astype(np.float32)

    def scores(self, probabilities: ArrayLike) -> Floats:
        return sigmoid((logit(probabilities) - self.offset) / self.slope).astype(np.float32)


def expected_count(probabilities: Floats) -> float:
    return float(probabilities[probabilities >= LEAST_COUNTED].sum())


def most_likely(found: Detections) -> Detections:
    """As many of the best boxes as their probabilities add up to."""
    return found.best_first()[: round(expected_count(found.scores))]


def logit(shares: ArrayLike) -> Floats:
    inside = np.clip(np.asarray(shares, float), 1e-12, 1 - 1e-12)
    return np.log(inside / (1 - inside))


def sigmoid(logits: ArrayLike) -> Floats:
    return np.exp(-np.logaddexp(0, np.negative(logits)))
