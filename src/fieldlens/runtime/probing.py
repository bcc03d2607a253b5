"""Find the working scale of a photo that is unlike the training images."""

from collections.abc import Callable, Sequence

import numpy as np

from fieldlens.core.boxes import area
from fieldlens.core.detections import Detections

_ENOUGH_OBJECTS = 3
_SIZE_TOLERANCE = 0.6
"""The spread of a model's object sizes around their median, in natural logarithms."""
_SCORE_POWER, _ANY_DISTANCE_POWER = 12, 4
"""False alarms grow with the pixels, so it takes a steep weighting to keep the finest scale from
winning by numbers. A model for any distance has the one that its card was measured with."""


class ScaleProbe:
    """Gathers evidence for each candidate scale, over as many like photos as it takes.

    A scale earns credit for each detection by its score and by how near its size is to
    `object_size`, so that neither a mass of doubtful specks nor a few blurred giants win.
    """

    def __init__(
        self, candidates: Sequence[float], object_size: float, any_distance: bool = False
    ) -> None:
        self.candidates, self._object_size = candidates, object_size
        self._power = _ANY_DISTANCE_POWER if any_distance else _SCORE_POWER
        self._credits, self._counts = np.zeros((2, len(candidates)))

    @property
    def best(self) -> float:
        return self.candidates[int(self._credits.argmax())]

    @property
    def is_settled(self) -> bool:
        return self.objects >= _ENOUGH_OBJECTS

    @property
    def objects(self) -> int:
        """Those seen at the best scale."""
        return int(self._counts[self._credits.argmax()])

    def add(self, detect_at: Callable[[float], Detections]) -> None:
        """`detect_at` gives one photo's confident detections, in working pixels."""
        for index, found in enumerate(map(detect_at, self.candidates)):
            misfit = np.log(np.sqrt(area(found.xyxy)) / self._object_size) / _SIZE_TOLERANCE
            self._credits[index] += np.sum(found.scores**self._power * np.exp(-(misfit**2) / 2))
            self._counts[index] += len(found)
