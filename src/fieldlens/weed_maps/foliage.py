"""The crop's leaves and the weeds', told apart by the colour and texture that one image shows."""

from functools import cache, cached_property

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Floats, Indices, Pixels
from fieldlens.core.boxes import rescale, sides
from fieldlens.core.images import resize, size_of

_CROP_SIDE, _MOST_PIXELS = 48, 1 << 20
"""The work is done on a thumbnail in which a crop is this large, or which has so many pixels."""
_BINS = 24, 24, 6
"""Of Lab's a and b, and of roughness."""
_CHROMA_STEP, _FIRST_A, _FIRST_B = 3, 128 - 60, 128 - 16
_ROUGHNESS_EDGES = 3, 5, 8, 12, 18
_RADII, _CROP_SHARES = (0, 0.4, 0.7, 1.0, 1.2), (0.95, 0.85, 0.55, 0.2, 0.03)
"""How much of its box a plant covers, by distance from the middle; 1 is the middle of a side."""
_CORE_SHARE, _UNUSUAL_SHARE = 0.7, 0.05
_LEAF_SIDE, _LEAF_REACH, _LEAF_CHANCE = 0.12, 0.5, 0.45
"""The first two are shares of a crop's side: what a leaf covers, and what is spared around it."""


class Foliage:
    """`vegetation` and `spared` are masks of 0 and 1, and `crops` has at least one box."""

    def __init__(self, image: Pixels, vegetation: Pixels, spared: Pixels, crops: Boxes) -> None:
        self._image, full = image, size_of(image)
        side = max(1.0, float(np.median(sides(crops).mean(axis=1))))
        factor = min(1, _CROP_SIDE / side, (_MOST_PIXELS / vegetation.size) ** 0.5)
        self._size = max(1, round(full[0] * factor)), max(1, round(full[1] * factor))
        self._crop_side = max(1, round(side * factor))
        self._green, self._spared = self._shrunk(vegetation) > 0, self._shrunk(spared) > 0
        self._prior = _crop_prior(rescale(crops, full, self._size), self._size)

    def weeds_in_spared(self) -> Pixels | None:
        """A full-size mask of where spared green is more likely weed than crop; None if nowhere.

        Weeds are taken to grow in a crop's box as densely as around it, and to look the same.
        """
        outside, window = ~self._spared, (2 * self._crop_side + 1,) * 2
        weeds, ground = (
            cv2.blur(mask.astype(np.float32), window) for mask in (self._green & outside, outside)
        )
        density, is_judged = weeds / np.maximum(ground, 1e-3), self._green & self._spared
        if not (density[is_judged] > 0.02).any() or not self._crop_histogram.any():
            return None
        as_crop = self._prior * self._crop_histogram[self._bins]
        as_weed = (1 - self._prior) * density * self._weed_histogram[self._bins]
        votes = np.where(is_judged, (as_weed - as_crop) / (as_weed + as_crop + 1e-12), 0)
        is_weed = cv2.GaussianBlur(votes.astype(np.float32), (5, 5), 0) > 0
        return self._enlarged(is_weed.view(np.uint8))

    def likeness(self, labels: Indices, count: int) -> Floats:
        """For each label, the share of its pixels that have a colour and texture of the crop."""
        ordered = np.sort(self._crop_histogram)
        rarest = ordered[np.searchsorted(np.cumsum(ordered), _UNUSUAL_SHARE * ordered.sum())]
        small, is_usual = self._shrunk(labels).ravel(), (self._crop_histogram >= rarest)[self._bins]
        pixels = np.bincount(small, minlength=count)
        return 1 - np.bincount(small, ~is_usual.ravel(), count) / np.maximum(pixels, 1)

    def leaves_outside(self) -> Pixels:
        """A full-size mask of the ground near broad leaves that are more like crop than weed."""
        is_judged = self._green & ~self._spared
        as_crop, as_weed = self._crop_histogram[self._bins], self._weed_histogram[self._bins]
        chances = np.where(is_judged, as_crop / (as_crop + as_weed + 1e-12), 0).astype(np.float32)
        leaf, reach = (round(share * self._crop_side) | 1 for share in (_LEAF_SIDE, _LEAF_REACH))
        is_leaf = cv2.blur(chances, (leaf, leaf)) > _LEAF_CHANCE
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach))
        return self._enlarged(cv2.dilate(is_leaf.view(np.uint8), disc))

    @cached_property
    def _bins(self) -> Indices:
        thumbnail = resize(self._image, self._size)
        lightness, a, b = cv2.split(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2Lab))
        steps = cv2.absdiff(lightness, cv2.blur(lightness, (3, 3)))
        roughness = cv2.blur(cv2.convertScaleAbs(steps, alpha=2), (3, 3))
        levels = np.arange(256)
        tables = (
            ((levels - _FIRST_A) // _CHROMA_STEP).clip(0, _BINS[0] - 1) * _BINS[1] * _BINS[2],
            ((levels - _FIRST_B) // _CHROMA_STEP).clip(0, _BINS[1] - 1) * _BINS[2],
            np.digitize(levels, _ROUGHNESS_EDGES),
        )
        return tables[0][a] + tables[1][b] + tables[2][np.asarray(roughness, np.uint8)]

    @cached_property
    def _crop_histogram(self) -> Floats:
        return self._histogram(self._green & (self._prior >= _CORE_SHARE))

    @cached_property
    def _weed_histogram(self) -> Floats:
        return self._histogram(self._green & ~self._spared)

    def _histogram(self, mask: Pixels) -> Floats:
        counts = np.bincount(self._bins[mask], minlength=np.prod(_BINS)).astype(np.float32)
        smooth = cv2.GaussianBlur(counts.reshape(_BINS), (3, 3), 0).astype(np.float32)
        return smooth.ravel() / max(1, float(counts.sum()))

    def _enlarged(self, mask: Pixels) -> Pixels:
        smooth = cv2.resize(mask * 255, size_of(self._image))
        return cv2.threshold(smooth, 127, 1, cv2.THRESH_BINARY, smooth)[1]

    def _shrunk(self, mask: Pixels | Indices) -> Indices:
        return cv2.resize(mask, self._size, interpolation=cv2.INTER_NEAREST).astype(mask.dtype)


def _crop_prior(crops: Boxes, size: tuple[int, int]) -> Floats:
    """The chance that each pixel is crop, from the boxes alone."""
    prior = np.full(size[::-1], _CROP_SHARES[-1], np.float32)
    for x1, y1, x2, y2 in crops.round().clip(0, size * 2).astype(int).tolist():
        if x2 > x1 and y2 > y1:
            part = prior[y1:y2, x1:x2]
            np.maximum(part, cv2.resize(_plant_profile(), (x2 - x1, y2 - y1)), out=part)
    return prior


@cache
def _plant_profile() -> Floats:
    radii = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, _CROP_SIDE)] * 2))
    return np.interp(radii, _RADII, _CROP_SHARES).astype(np.float32)
