"""Training images, decoded at the working scale and kept while memory allows."""

import logging
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fieldlens.augment.scene import Scene
from fieldlens.core.arrays import Boxes, Pixels
from fieldlens.core.boxes import area, as_boxes, hull, rescale
from fieldlens.core.enhancement import enhance
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile, size_of
from fieldlens.core.views import PAD_VALUE, Sizes
from fieldlens.datasets import Sample

log = logging.getLogger(__name__)

MEMORY_BYTES = 1_000_000_000


class ImageCache:
    def __init__(self, samples: Sequence[Sample], sizes: Sizes, is_enhanced: bool = False) -> None:
        self._samples, self._is_enhanced = samples, is_enhanced
        self._sizes = [sizes.working_size(sample.size) for sample in samples]
        self.areas = np.prod(self._sizes, axis=1) * [_labelled_share(s) for s in samples]
        fits = 3 * self.areas.sum() <= MEMORY_BYTES
        self.capacity = len(samples) if fits else max(1, int(MEMORY_BYTES / 3 / self.areas.max()))
        self._decode = lru_cache(self.capacity)(self._read)
        self._unreadable: set[int] = set()

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, wanted: int) -> Scene:
        """The scene at this index or, if its file is damaged, the next whole one."""
        for offset in range(len(self)):
            index = (wanted + offset) % len(self)
            try:
                if index not in self._unreadable:
                    return self._decode(index)
            except InputError as error:
                log.warning("left out %s", error)
                self._unreadable.add(index)
        raise InputError("none of the training images can be read")

    def free_memory(self) -> None:
        self._decode.cache_clear()

    def _read(self, index: int) -> Scene:
        sample, size = self._samples[index], self._sizes[index]
        image = PhotoFile(sample.path).pixels(size)
        image = enhance(image) if self._is_enhanced else image
        objects = sample.objects.with_boxes(rescale(sample.objects.xyxy, sample.size, size))
        if objects.is_crowd.any():
            image = _hiding(image, objects.xyxy[objects.is_crowd], objects.without_crowds().xyxy)
        scene = Scene(image, objects.without_crowds())
        if sample.regions is None:
            return scene
        return _within(scene, rescale(sample.regions, sample.size, size))


def _labelled_share(sample: Sample) -> float:
    if sample.regions is None:
        return 1.0
    return max(0.01, float(area(hull(sample.regions))[0]) / math.prod(sample.size))


def _within(scene: Scene, regions: Boxes) -> Scene:
    """The labelled regions alone, so that what nobody looked at is not learnt as background."""
    shown = np.vstack([regions, scene.objects.xyxy])
    everything = as_boxes([0, 0, *size_of(scene.image)])
    x1, y1, x2, y2 = (hull(shown)[0] + [-1, -1, 1, 1]).clip(0).astype(int)
    image = _hiding(scene.image, everything, shown)[y1:y2, x1:x2].copy()
    return Scene(image, scene.objects.with_boxes(scene.objects.xyxy - [x1, y1, x1, y1]))


def _hiding(image: Pixels, crowds: Boxes, objects: Boxes) -> Pixels:
    """Grey out crowds, whose unboxed objects would be learnt as background."""
    canvas = image.copy()
    for x1, y1, x2, y2 in crowds.round().astype(int):
        canvas[y1:y2, x1:x2] = PAD_VALUE
    for x1, y1, x2, y2 in objects.round().astype(int):
        canvas[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    return canvas
