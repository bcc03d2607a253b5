"""Batches of training crops. A batch depends only on the seed and its step, so runs resume."""

import logging
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fieldlens.augment.colour import jitter_colour
from fieldlens.augment.crop import random_crop
from fieldlens.core.arrays import Boxes, Indices, Pixels
from fieldlens.core.boxes import rescale, sides
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.core.plan import Sizes
from fieldlens.datasets import Sample
from fieldlens.zoo import Recipe

log = logging.getLogger(__name__)

MEMORY_BYTES = 1_000_000_000
_DECODED_PIXELS_PER_CROP = 100_000
_FIRST_IMAGES = 8


class Targets(NamedTuple):
    """All the objects of a batch, one to a row."""

    boxes: Tensor
    class_ids: Tensor
    image_ids: Tensor

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(tensor.to(device) for tensor in self))


class CropBatches:
    """Draws crops from a window of decoded images that slides through the shuffled data.

    The window opens a few images a step, so training starts at once. It holds all of a data set
    that fits in memory, and keeps sliding over one that does not.
    """

    def __init__(self, samples: Sequence[Sample], sizes: Sizes, recipe: Recipe, seed: int) -> None:
        order = np.random.default_rng(seed).permutation(len(samples))
        self._samples = [samples[index] for index in order]
        self._sizes, self._recipe, self._seed = sizes, recipe, seed
        self._working_sizes = [sizes.working_size(sample.size) for sample in self._samples]
        areas = np.prod(self._working_sizes, axis=1)
        fits = 3 * areas.sum() <= MEMORY_BYTES
        self._window = len(samples) if fits else max(1, int(MEMORY_BYTES // (3 * areas.max())))
        source_area = np.mean([math.prod(sample.size) for sample in samples])
        self._images_per_step = recipe.batch * _DECODED_PIXELS_PER_CROP / source_area
        self._decode = lru_cache(self._window)(self._read)
        self._unreadable: set[int] = set()
        crops = np.maximum(1, areas / recipe.crop**2).sum()
        self.steps_per_epoch = math.ceil(crops / recipe.batch)
        """An epoch has as many pixels in its crops as the images have at the working scale."""

    def __call__(self, step: int) -> tuple[Tensor, Targets]:
        rng = np.random.default_rng([self._seed, step])
        end = _FIRST_IMAGES + int(step * self._images_per_step)
        positions = rng.integers(max(0, end - self._window), end, self._recipe.batch)
        images, boxes, class_ids = zip(
            *(self._crop(at, rng) for at in positions.tolist()), strict=True
        )
        image_ids = np.repeat(np.arange(len(images)), [len(some) for some in boxes])
        arrays = np.concatenate(boxes), np.concatenate(class_ids), image_ids.astype(np.int64)
        return torch.from_numpy(np.stack(images)), Targets(*map(torch.from_numpy, arrays))

    def free_memory(self) -> None:
        self._decode.cache_clear()

    def _crop(self, position: int, rng: np.random.Generator) -> tuple[Pixels, Boxes, Indices]:
        recipe, sizes = self._recipe, self._sizes
        index, image = self._first_readable(position)
        sample = self._samples[index]
        boxes = rescale(sample.boxes, sample.size, self._working_sizes[index])
        near, scale = None, math.exp(recipe.zoom * rng.uniform(-1, 1))
        if len(boxes) and rng.random() < recipe.on_object:
            box = boxes[[rng.integers(len(boxes))]]
            near = box.reshape(2, 2).mean(axis=0)
            is_zoomed_out = sides(box).max() > sizes.reach
        else:
            is_zoomed_out = rng.random() < 0.25  # that view has background to learn as well
        crop, boxes, shows = random_crop(
            image,
            boxes,
            recipe.crop,
            rng,
            near=near,
            scale=scale / sizes.zoom_out if is_zoomed_out else scale,
            flip_vertical=recipe.flip_vertical,
        )
        return jitter_colour(crop, recipe.colour, rng), boxes[shows], sample.class_ids[shows]

    def _first_readable(self, position: int) -> tuple[int, Pixels]:
        for offset in range(len(self._samples)):
            index = (position + offset) % len(self._samples)
            try:
                if index not in self._unreadable:
                    return index, self._decode(index)
            except InputError as error:
                log.warning("left out %s", error)
                self._unreadable.add(index)
        raise InputError("none of the training images can be read")

    def _read(self, index: int) -> Pixels:
        return PhotoFile(self._samples[index].path).pixels(self._working_sizes[index])
