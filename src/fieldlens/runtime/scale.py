"""Every choice of a working scale: for a photo, for like photos, for a video and for a mosaic.

A photo of a familiar size is scaled as the training images were. Any other is probed: the model
detects at several scales, and the one with the most confident objects of the right size wins.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fieldlens.core.arrays import Size
from fieldlens.core.boxes import area
from fieldlens.core.detections import Detections
from fieldlens.core.images import Photo, PhotoArray
from fieldlens.core.views import Sizes

log = logging.getLogger(__name__)

_FAMILIAR_RATIO = 1.25
_STEP = 1.6
"""Between two scales that are tried."""
_COARSEST_SIDE, _SMALL_PHOTO, _FINEST_SIDE = 96, 720, 2400
"""Long sides in pixels, for a model of any distance."""
_ENOUGH_OBJECTS, _ENOUGH_OBJECTS_IN_VIDEO = 3, 60
_FRAMES_BETWEEN_PROBES, _EMPTY_FRAMES_BETWEEN_PROBES = 30, 5
_SIZE_TOLERANCE = 0.6
"""The spread of a model's object sizes around their median, in natural logarithms."""
_SCORE_POWER, _ANY_DISTANCE_POWER = 12, 4
"""False alarms grow with the pixels, so it takes a steep weighting to keep the finest scale from
winning by numbers. A model for any distance has the one that its accuracy was measured with."""


def is_familiar(sizes: Sizes, size: Size) -> bool:
    if not sizes.adapts:
        return True
    smallest, largest = sizes.long_side_range
    is_like = smallest / _FAMILIAR_RATIO <= max(size) <= largest * _FAMILIAR_RATIO
    return is_like and not sizes.any_distance


def finest_scale(sizes: Sizes, size: Size) -> float:
    """The largest that a photo is looked at, unless a scale is given."""
    return sizes.scale_for(size) if is_familiar(sizes, size) else _candidates(sizes, size)[-1]


def _candidates(sizes: Sizes, size: Size) -> list[float]:
    """From "same frame" to "same pixels", coarsest first."""
    low, high = sorted((sizes.scale, sizes.scale * sizes.long_side / max(size)))
    if sizes.any_distance:  # halved, which a JPEG decoder does for next to nothing
        high = min(2 ** math.floor(math.log2(_FINEST_SIDE / max(size))), 1)
        if max(size) <= _SMALL_PHOTO:
            high *= _STEP
        low = min(high, _COARSEST_SIDE / max(size))
    steps = max(1, math.ceil(math.log(high / low, _STEP)))
    return np.geomspace(low, high, steps + 1).tolist()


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


class ScaleChooser:
    """Remembers the photos and frames that it was asked about, so ask in their order.

    `detect` gives a photo's confident detections at a scale.
    """

    def __init__(self, sizes: Sizes, detect: Callable[[Photo, float], Detections]) -> None:
        self._sizes, self._detect = sizes, detect
        self._probes: dict[Size, ScaleProbe] = {}
        self._frames = 0

    def for_one_photo(self, photo: Photo) -> float:
        if is_familiar(self._sizes, photo.size):
            return self._sizes.scale_for(photo.size)
        probe = self._new_probe(_candidates(self._sizes, photo.size))
        self._try(probe, photo)
        return probe.best

    def for_like_photos(self, photo: Photo) -> float | None:
        """Photos of one size share a probe. None for a model that judges each photo alone."""
        if self._sizes.any_distance:
            return None
        if is_familiar(self._sizes, photo.size):
            return self._sizes.scale_for(photo.size)
        probe = self._shared_probe(photo.size)
        if not probe.is_settled:
            self._try(probe, photo)
            if probe.is_settled:
                log.info(
                    "%dx%d photos are unlike the training images: using scale %.3g, which --scale "
                    "overrides",
                    *photo.size,
                    probe.best,
                )
        return probe.best

    def for_frame(self, frame: Photo) -> float:
        """A video's first frames may be blurred or bare, so later ones add to the probe."""
        if is_familiar(self._sizes, frame.size):
            return self._sizes.scale_for(frame.size)
        probe = self._shared_probe(frame.size)
        interval = _FRAMES_BETWEEN_PROBES if probe.objects else _EMPTY_FRAMES_BETWEEN_PROBES
        if self._frames % interval == 0 and probe.objects < _ENOUGH_OBJECTS_IN_VIDEO:
            self._try(probe, frame)
        self._frames += 1
        return probe.best

    def for_mosaic(self, samples: Iterable[Photo]) -> float:
        """Its size says nothing: the training scale, or a better one near it."""
        trained = self._sizes.scale
        if not self._sizes.adapts:
            return trained
        scales = (trained * _STEP**power for power in range(-3, 4))
        probe = self._new_probe([scale for scale in scales if scale <= max(2, trained)])
        for sample in samples:
            self._try(probe, sample)
        return probe.best if probe.is_settled else trained

    def _shared_probe(self, size: Size) -> ScaleProbe:
        shape = max(size), min(size)
        if shape not in self._probes:
            self._probes[shape] = self._new_probe(_candidates(self._sizes, size))
        return self._probes[shape]

    def _new_probe(self, candidates: Sequence[float]) -> ScaleProbe:
        return ScaleProbe(candidates, self._sizes.object_size, self._sizes.any_distance)

    def _try(self, probe: ScaleProbe, photo: Photo) -> None:
        finest = probe.candidates[-1]
        decoded = PhotoArray(photo.pixels(self._sizes.working_size(photo.size, finest)))

        def detect_at(scale: float) -> Detections:
            found = self._detect(decoded, scale / finest)
            return found.with_boxes(found.xyxy * (scale / finest))

        probe.add(detect_at)
