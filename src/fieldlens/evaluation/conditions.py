"""Bad weather and light, laid over the photos that are scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldlens.augment.weather import WEATHER
from fieldlens.core.arrays import Pixels, Size
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile, resize
from fieldlens.datasets import Sample

STRENGTHS = 0.25, 0.5, 0.75


class Condition(NamedTuple):
    weather: str
    strength: float


def conditions_for(weather: Sequence[str], strengths: Sequence[float]) -> list[Condition]:
    kinds = list(WEATHER) if "all" in weather else list(dict.fromkeys(weather))
    if unknown := [kind for kind in kinds if kind not in WEATHER]:
        raise InputError(f"no weather {unknown[0]!r}; choose from {', '.join(WEATHER)}, all")
    if strengths and not kinds:
        raise InputError("--strength needs --weather")
    if not all(0 <= strength <= 1 for strength in strengths):
        raise InputError("a strength must be from 0 to 1")
    return [Condition(kind, strength) for kind in kinds for strength in strengths or STRENGTHS]


class WeatheredPhoto:
    """Seeded by the file's content, and made at full size: every model meets the same picture."""

    def __init__(self, sample: Sample, condition: Condition) -> None:
        self._sample, self._condition = sample, condition
        self.size = sample.size

    def pixels(self, size: Size | None = None) -> Pixels:
        rng = np.random.default_rng(int(self._sample.fingerprint, 16))
        weather, strength = self._condition
        image = WEATHER[weather](PhotoFile(self._sample.path).pixels(), strength, rng)
        return resize(image, size or self.size)
