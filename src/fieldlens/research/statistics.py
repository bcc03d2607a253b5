"""Means over seeds, and whether two rows really differ."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # as scipy.stats.t.ppf, which takes a second longer to import

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    mean: float
    deviation: float
    """The sample's standard deviation; NaN for a single value."""
    margin: float
    """Half of Student's confidence interval for the mean; NaN likewise."""

    @property
    def is_beyond_noise(self) -> bool:
        """Whether the interval leaves out zero."""
        return abs(self.mean) > self.margin


def estimate(values: Sequence[float]) -> Estimate:
    count = len(values)
    if count < 2:
        return Estimate(values[0], math.nan, math.nan)
    deviation = float(np.std(values, ddof=1))
    reach = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2))
    return Estimate(float(np.mean(values)), deviation, reach * deviation / math.sqrt(count))


def paired_difference(values: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """Seed by seed, since runs with one seed see the same batches in the same order."""
    return estimate([value - base for value, base in zip(values, baseline, strict=True)])
