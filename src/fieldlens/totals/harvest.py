"""From a total of what is visible to one of what will be harvested."""

import math

import numpy as np

from fieldlens.core.arrays import Floats
from fieldlens.totals.estimator import Interval, student_quantile

FEWEST_TREES = 3


def as_yield(visible: Interval, expected: float, trees: Floats, harvested: Floats) -> Interval:
    """A ratio estimate, whose range has the errors of the ratio and of the visible total.

    `expected` is the detector's count of everything, and `trees` its count of each harvested tree.
    """
    seen = trees * visible.total / expected
    ratio = harvested.sum() / seen.sum()
    spread = np.std(harvested - ratio * seen, ddof=1) / math.sqrt(len(trees)) / harvested.mean()
    margin, total = student_quantile(len(trees) - 1) * spread, float(ratio * visible.total)
    below, above = (math.hypot(margin, end / visible.total - 1) for end in visible[1:])
    return Interval(total, total * max(0.0, 1 - below), total * (1 + above))
