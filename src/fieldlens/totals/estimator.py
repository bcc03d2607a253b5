"""An unbiased total and its 95% interval, from patches that are drawn by a detector's counts.

As in DISCount (Perez et al., AAAI 2024), a patch's chance follows the detector. Patches are drawn
without replacement, so each draw gives an estimate of its own (Des Raj, 1956): what has been
counted, plus what is expected of the rest, plus this patch's error over its chance.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Flags, Floats, Indices

FEWEST_PATCHES = 10
"""Fewer say too little about how the detector errs."""

_LEAST_FLOOR = 0.05


class Interval(NamedTuple):
    total: float
    low: float
    high: float

    @property
    def precision(self) -> float:
        """Half its width, as a share of the total."""
        return (self.high - self.low) / 2 / max(self.total, 1)


class _Spread(NamedTuple):
    total: float
    counted: float
    """By the person, so the truth is no less."""
    variance: float
    unseen: float
    """More variance, which can only raise the total."""

    def interval(self, draws: int) -> Interval:
        t, total = student_quantile(max(1, draws - 1)), max(self.total, self.counted)
        low = max(self.total - t * math.sqrt(self.variance), self.counted)
        # Counts are skewed: a sample that falls short also seems the surer for it.
        margin = t * math.sqrt(self.variance + self.unseen)
        return Interval(total, low, total + margin * (1 + min(1, margin / max(total, 1))))


def weights_for(expected: Floats) -> Floats:
    """The floor is the mean count, so half of the draws do not depend on the detector."""
    return expected + max(_LEAST_FLOOR, float(expected.mean()))


def draw_order(weights: Floats, seed: int) -> Indices:
    """All the patches. Each comes next with a chance in proportion to its weight."""
    return np.argsort(np.random.default_rng(seed).exponential(size=len(weights)) / weights)


class Estimator:
    """`counts` are the person's, for the first patches of `order`."""

    def __init__(
        self, expected: Floats, weights: Floats, order: Indices, counts: Sequence[float]
    ) -> None:
        self._expected, self._weights = expected, weights
        self._drawn, self._counts = order[: len(counts)], np.array(counts, float)
        draws = np.arange(len(counts))
        self._errors = (self._counts - expected[self._drawn]) / weights[self._drawn]
        # Only earlier draws correct the detector for each, which keeps it unbiased.
        self._corrections = _sums_before(self._errors) / (draws + 1)
        # Later draws have less left to guess (Farquhar et al., ICLR 2021).
        trust = 1 / ((len(order) - draws) * np.maximum(len(order) - draws - 1, 1e-9))
        self._shares = trust / trust.sum()
        self._weight_left = weights.sum() - _sums_before(weights[self._drawn])

    def interval(self, within: Flags | None = None) -> Interval:
        """Of all the patches, or of some."""
        within = np.ones(len(self._expected), bool) if within is None else within
        return self._spread(within).interval(len(self._counts))

    def patches_for(self, precision: float) -> int:
        """About how many it takes in all, for an interval of plus or minus this share."""
        checked, every = len(self._counts), len(self._expected)
        now = self._spread(np.ones(every, bool))

        def is_enough(patches: int) -> bool:
            left = (every - patches) / (every - checked)
            variance = now.variance * left * checked / patches
            later = now._replace(
                variance=variance, unseen=now.unseen * (left * checked / patches) ** 2
            )
            return later.interval(patches).precision <= precision

        return checked + bisect_left(range(checked, every), True, key=is_enough)

    def _spread(self, within: Flags) -> _Spread:
        is_own = within[self._drawn]
        counted = float(self._counts[is_own].sum())
        if is_own.sum() == within.sum():
            return _Spread(counted, counted, 0, 0)

        def left_of(values: Floats) -> Floats:
            return values[within].sum() - _sums_before(values[self._drawn] * is_own)

        own_weight = left_of(self._weights)
        surprises = (self._errors - self._corrections) * self._weight_left
        guesses = left_of(self._expected) + self._corrections * own_weight
        estimates = _sums_before(self._counts * is_own) + guesses + is_own * surprises
        total = float(self._shares @ estimates)

        # A part with few draws errs as the whole does, unless its own draws show worse.
        part = own_weight / self._weight_left
        pooled = (self._errors - self._errors.mean()) * self._weight_left * np.sqrt(part)
        variance = max(self._variance_of(pooled), self._variance_of(estimates - total))
        return _Spread(
            total, counted, variance, float(self._shares @ part) * self._unseen_variance()
        )

    def _variance_of(self, deviations: Floats) -> float:
        draws = len(deviations)
        return float(((self._shares * deviations) ** 2).sum()) * draws / max(1, draws - 1)

    def _unseen_variance(self) -> float:
        """A poor detector's worst misses are in patches that it calls empty, and that are rarely
        drawn. So the interval allows for one more draw, of the worst miss in the lightest patch.
        """
        unchecked = np.delete(self._weights, self._drawn)
        worst = max(1.0, float((self._counts - self._expected[self._drawn]).max()))
        lightest = unchecked.min()
        return float(worst / lightest * unchecked.sum() / len(self._counts)) ** 2


def student_quantile(degrees: int) -> float:
    """At 97.5%, by the expansion in Abramowitz and Stegun, 26.7.5. Within 1% from 2 degrees."""
    z = NormalDist().inv_cdf(0.975)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def _sums_before(values: Floats) -> Floats:
    return np.cumsum(values) - values
