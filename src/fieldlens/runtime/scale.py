"""Every choice of a working scale: for a photo, for a video and for a mosaic.

A photo of a familiar size is scaled as the training images were. Any other is probed: the model
detects at several scales, and the one with the most confident objects of the right size wins.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np

from fieldlens.core.arrays import Floats, Size
from fieldlens.core.boxes import area, sides
from fieldlens.core.detections import Detections
from fieldlens.core.images import Photo, PhotoArray
from fieldlens.core.views import Sizes

_FAMILIAR_RATIO = 1.25
_STEP = 1.6
"""Between two scales that are tried."""
_LONG_SIDES = 125, 250, 500, 1000, 2000
"""For a model of any distance. A resized photo is then seen as the original is."""
_MOST_ENLARGEMENT = 2.0
_ENOUGH_OBJECTS, _ENOUGH_OBJECTS_IN_VIDEO = 3, 60
_FRAMES_BETWEEN_PROBES, _EMPTY_FRAMES_BETWEEN_PROBES = 30, 5
_SIZE_TOLERANCE = 0.6
"""The spread of a model's object sizes around their median, in natural logarithms."""
_SCORE_POWER, _ANY_DISTANCE_POWER = 12, 4
"""False alarms grow with the pixels, so it takes a steep weighting to keep the finest scale from
winning by numbers. A model for any distance has the one that its accuracy was measured with."""
_END_ODDS = 2
"""A resized or a cropped photo is so much likelier than one from another distance."""
_WIDER_GAIN = 1.5
"""A wider view has so many times the sure objects at its own scale that it has when shrunk."""
_LIKELY_SHARE, _SURE_SHARE = 0.15, 0.35
"""Of the way from the threshold to 1. A further view must be surer: it adds false alarms too."""
_HUGE_SHARE, _TINY_SHARE, _OVERLAP = 0.9, 0.85, 0.25
"""Of the longest and the shortest learnt object: what calls for another view, and what both see."""
_FAR_OBJECTS, _FAR_SHARE = 2, 0.15
"""So many of a photo's objects must be unusually small, since a finer view costs four times."""

DetectAt = Callable[[float], Detections]
"""Gives one photo's detections at a scale, in that photo's pixels."""


def is_familiar(sizes: Sizes, size: Size) -> bool:
    if not sizes.adapts:
        return True
    smallest, largest = sizes.long_side_range
    is_like = smallest / _FAMILIAR_RATIO <= max(size) <= largest * _FAMILIAR_RATIO
    return is_like and not sizes.any_distance


def finest_scale(sizes: Sizes, size: Size) -> float:
    """The largest that a photo is looked at, unless a scale is given."""
    finest = _candidates(sizes, size)[-1]
    return 2 * finest if _may_look_finer(sizes, size, finest) else finest


def _candidates(sizes: Sizes, size: Size) -> list[float]:
    """Coarsest first. Those of an unfamiliar size go from "same frame" to "same pixels"."""
    if is_familiar(sizes, size):
        return [sizes.scale_for(size)]
    if sizes.any_distance:
        longest = max(1.01 * max(size), min(_MOST_ENLARGEMENT * max(size), _LONG_SIDES[-2]))
        return [side / max(size) for side in _LONG_SIDES if side <= longest] or [1.0]
    low, high = sorted((sizes.scale, sizes.scale * sizes.long_side / max(size)))
    steps = max(1, math.ceil(math.log(high / low, _STEP)))
    return np.geomspace(low, high, steps + 1).tolist()


def _may_look_finer(sizes: Sizes, size: Size, scale: float) -> bool:
    is_bounded = 2 * scale <= _MOST_ENLARGEMENT and scale * max(size) <= _LONG_SIDES[-1]
    return sizes.adapts and sizes.smallest is not None and is_bounded


class ScaleProbe:
    """Gathers evidence for each candidate scale, over one image or several.

    A scale earns credit for each detection by its score and by how near its size is to
    `object_size`, so that neither a mass of doubtful specks nor a few blurred giants win.
    """

    def __init__(
        self, candidates: Sequence[float], object_size: float, any_distance: bool = False
    ) -> None:
        self.candidates, self._object_size = candidates, object_size
        self._power = _ANY_DISTANCE_POWER if any_distance else _SCORE_POWER
        self.credits, self._counts = np.zeros((2, len(candidates)))

    @property
    def best(self) -> float:
        return self.candidates[int(self.credits.argmax())]

    @property
    def objects(self) -> int:
        """Those seen at the best scale."""
        return int(self._counts[self.credits.argmax()])

    def add(self, confident_at: DetectAt) -> None:
        for index, scale in enumerate(self.candidates):
            found = confident_at(scale)
            misfit = np.log(scale * np.sqrt(area(found.xyxy)) / self._object_size) / _SIZE_TOLERANCE
            self.credits[index] += np.sum(found.scores**self._power * np.exp(-(misfit**2) / 2))
            self._counts[index] += len(found)


class PhotoSearch:
    """One photo, judged by itself alone. No scale is detected at twice.

    `detect` gives a photo's detections at a scale, and those from `threshold` are confident. None
    under `faintest` sways a choice, so that asking for more boxes changes no other.
    """

    def __init__(
        self,
        photo: Photo,
        sizes: Sizes,
        detect: Callable[[Photo, float], Detections],
        threshold: float,
        faintest: float,
    ) -> None:
        self._photo, self._sizes, self._threshold = photo, sizes, threshold
        self._faintest = faintest
        self._at = cache(lambda scale: detect(photo, scale))
        self._candidates = _candidates(sizes, photo.size)
        self._same_frame = sizes.scale * sizes.long_side / max(photo.size)
        self.scale = self._choose()

    def views(self) -> list[Detections]:
        """What shows at the photo's scale, and then what is too near or too far for that."""
        sizes, scale = self._sizes, self.scale
        views = [self._at(scale)]
        if not sizes.adapts:
            return views
        longest, smallest = sizes.reach * sizes.zoom_out, sizes.smallest or 0
        for finer, coarser in pairwise([scale, *self._coarser_scales()]):
            found = self._from_share(coarser, _LIKELY_SHARE)
            views.append(found[finer * _lengths(found) > (1 - _OVERLAP) * longest])
        for coarser, finer in pairwise([scale, *self._finer_scales()]):
            found = self._from_share(finer, _SURE_SHARE if sizes.any_distance else _LIKELY_SHARE)
            views.append(found[coarser * _lengths(found) < (1 + _OVERLAP) * smallest])
        return views

    def _choose(self) -> float:
        sizes, candidates = self._sizes, self._candidates
        if len(candidates) == 1:
            return candidates[0]
        if not sizes.any_distance and self._fits(self._same_frame):
            return self._same_frame  # as a sharper camera's photos do, which then cost no more
        self._at(candidates[-1])  # first, so that the photo is decoded once for all the rest
        probe = ScaleProbe(candidates, sizes.object_size, sizes.any_distance)
        probe.add(self._confident)
        if sizes.any_distance:
            return probe.best
        probe.credits[[0, -1]] *= _END_ODDS
        # In a photo with few objects, a false alarm at a finer scale would win unopposed.
        sure, usual = (
            len(self._from_share(s, _SURE_SHARE)) for s in (probe.best, self._same_frame)
        )
        if probe.best > self._same_frame and sure < max(_ENOUGH_OBJECTS, _WIDER_GAIN * usual):
            return self._same_frame
        return probe.best

    def _confident(self, scale: float) -> Detections:
        return self._from_share(scale, 0)

    def _fits(self, scale: float) -> bool:
        """Whether several objects are surely found there, at about the size that was learnt."""
        sure = self._from_share(scale, _SURE_SHARE)
        if len(sure) < _ENOUGH_OBJECTS:
            return False
        ratio = scale * np.median(np.sqrt(area(sure.xyxy))) / self._sizes.object_size
        return bool(abs(math.log(ratio)) < _SIZE_TOLERANCE / 2)

    def _from_share(self, scale: float, share: float) -> Detections:
        found = self._at(scale)
        return found[found.scores >= self._threshold + share * (1 - self._threshold)]

    def _coarser_scales(self) -> list[float]:
        """They cost little, but a frame like the training ones needs them only for a huge box."""
        sizes, scale = self._sizes, self.scale
        longest = sizes.reach * sizes.zoom_out
        found = self._at(scale)[self._at(scale).scores >= self._faintest]
        has_huge = (scale * _lengths(found) > _HUGE_SHARE * longest).any()
        is_resized = not sizes.any_distance and scale == self._same_frame
        if (len(self._candidates) == 1 or is_resized) and not has_huge:
            return []
        scales = (scale / 2**halvings for halvings in (1, 2, 3))
        return [one for one in scales if 2 * one * max(self._photo.size) > longest]

    def _finer_scales(self) -> list[float]:
        sizes, scale = self._sizes, self.scale
        if sizes.smallest is None:
            return []
        if sizes.any_distance and scale < self._candidates[-1]:  # they are at hand
            return [one for one in self._candidates if one > scale][:2]
        is_small = scale * _lengths(self._confident(scale)) < _TINY_SHARE * sizes.smallest
        are_many = is_small.sum() >= max(_FAR_OBJECTS, _FAR_SHARE * len(is_small))
        return [2 * scale] if are_many and _may_look_finer(sizes, self._photo.size, scale) else []


def _lengths(found: Detections) -> Floats:
    return sides(found.xyxy).max(axis=1)


class ScaleChooser:
    """For a source of many images. It remembers a video's frames, so ask in their order.

    `detect` gives an image's confident detections at a scale.
    """

    def __init__(self, sizes: Sizes, detect: Callable[[Photo, float], Detections]) -> None:
        self._sizes, self._detect = sizes, detect
        self._probes: dict[Size, ScaleProbe] = {}
        self._frames = 0

    def for_frame(self, frame: PhotoArray) -> float:
        """A video's first frames may be blurred or bare, so later ones add to the probe."""
        if is_familiar(self._sizes, frame.size):
            return self._sizes.scale_for(frame.size)
        if frame.size not in self._probes:
            self._probes[frame.size] = self._new_probe(_candidates(self._sizes, frame.size))
        probe = self._probes[frame.size]
        interval = _FRAMES_BETWEEN_PROBES if probe.objects else _EMPTY_FRAMES_BETWEEN_PROBES
        if self._frames % interval == 0 and probe.objects < _ENOUGH_OBJECTS_IN_VIDEO:
            probe.add(partial(self._detect, frame))
        self._frames += 1
        return probe.best

    def for_mosaic(self, samples: Iterable[PhotoArray]) -> float:
        """Its size says nothing: the training scale, or a better one near it."""
        trained = self._sizes.scale
        if not self._sizes.adapts:
            return trained
        scales = (trained * _STEP**power for power in range(-3, 4))
        probe = self._new_probe([scale for scale in scales if scale <= max(2, trained)])
        for sample in samples:
            probe.add(partial(self._detect, sample))
        return probe.best if probe.objects >= _ENOUGH_OBJECTS else trained

    def _new_probe(self, candidates: Sequence[float]) -> ScaleProbe:
        return ScaleProbe(candidates, self._sizes.object_size, self._sizes.any_distance)
