"""Find the working scale of a photo that is unlike the training images."""

from collections.abc import Callable, Sequence

import numpy as np

from fieldlens.core.boxes import area
from fieldlens.core.detections import Detections

_ENOUGH_OBJECTS = 3
_SIZE_TOLERANCE = 0.6
"""The spread of a model's object sizes around their median, in natural logarithms."""


def probe_scale(
    detect_at: Callable[[float], Detections], candidates: Sequence[float], object_size: float
) -> tuple[float, bool]:
    """The best of the candidate scales, and whether there was enough evidence to keep it.

    `detect_at` gives confident detections in working pixels. A scale earns credit for each by
    its score and by how near its size is to `object_size`, so that neither a mass of doubtful
    specks nor a few blurred giants win.
    """
    trials = [detect_at(scale) for scale in candidates]
    credits = []
    for found in trials:
        misfit = np.log(np.sqrt(area(found.xyxy)) / object_size) / _SIZE_TOLERANCE
        credits.append(np.sum(found.scores**4 * np.exp(-(misfit**2) / 2)))
    best = int(np.argmax(credits))
    return candidates[best], len(trials[best]) >= _ENOUGH_OBJECTS
