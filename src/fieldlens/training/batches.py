"""Batches of training crops. A batch depends only on the seed and its step, so runs resume."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fieldlens.augment.image_cache import ImageCache
from fieldlens.augment.pipeline import Pipeline
from fieldlens.augment.scene import Scene
from fieldlens.augment.variety import recipe_for_crop
from fieldlens.core.arrays import Indices
from fieldlens.core.detections import Detections
from fieldlens.core.views import Sizes
from fieldlens.datasets import Sample
from fieldlens.training.hardware import sent
from fieldlens.training.team import ALONE, Team
from fieldlens.zoo import Spec

_DECODED_PIXELS_PER_CROP = 100_000
_FIRST_IMAGES = 8
_STEPS_AT_ONE_SIZE = 10
"""As in Darknet and YOLOX. Each new size makes a device choose its kernels again."""


class Targets(NamedTuple):
    """All the objects of a batch, one to a row."""

    boxes: Tensor
    class_ids: Tensor
    image_ids: Tensor
    is_calm: bool = False
    """Whether this is the last part of training, without mosaic or mixup."""

    def to(self, device: torch.device) -> "Targets":
        boxes, class_ids, image_ids = (sent(tensor, device) for tensor in self[:3])
        return Targets(boxes, class_ids, image_ids, self.is_calm)


class CropBatches:
    """Draws crops from an endless stream of shuffled images.

    A recipe with a fixed size takes the images in turn. One with automatic scale, whose images
    may be far larger than a crop, draws from a window that opens a few images a step, so that
    training starts at once. The window keeps sliding over data that does not fit in memory.
    """

    def __init__(
        self, samples: Sequence[Sample], sizes: Sizes, spec: Spec, seed: int, team: Team = ALONE
    ) -> None:
        """Each process of a `team` gets its share of every batch."""
        self._spec, self._sizes, self._seed, self._team = spec, sizes, seed, team
        self._library = ImageCache(samples, sizes, spec.architecture.enhance)
        self._objects = sum(len(sample.objects) for sample in samples)
        self._order = lru_cache(4)(self._shuffle)
        batch, crop = spec.recipe.batch, spec.recipe.crop
        source_area = np.mean([math.prod(sample.size) for sample in samples])
        self._images_per_step = batch * _DECODED_PIXELS_PER_CROP / source_area
        self.steps_per_epoch = math.ceil(np.maximum(1, self._library.areas / crop**2).sum() / batch)
        """An epoch has as many pixels in its crops as the images have at the working scale."""

    def __call__(self, step: int, spent: float = 0.0) -> tuple[Tensor, Targets]:
        """`spent` is the share of the budget that is used."""
        rank = self._team.rank
        rng = np.random.default_rng([self._seed, step, *([3, rank] if rank else [])])
        recipe, augmentation = self._spec.recipe, self._spec.augmentation
        is_calm = augmentation.calm_share > 0 and spent >= 1 - augmentation.calm_share
        crops_per_object = recipe.batch * step / spent / self._objects if spent else 0
        opened = int(step * self._images_per_step) if recipe.auto_scale else step * recipe.batch

        def any_scene() -> Scene:
            end = _FIRST_IMAGES + opened
            return self._scene_at(int(rng.integers(max(0, end - self._library.capacity), end)))

        def crop_of(source: Scene) -> Scene:
            own = recipe_for_crop(augmentation, crops_per_object, rng, spent)
            own = replace(own, mosaic=0, mixup=0) if is_calm else own
            return Pipeline(own, self._sizes, rng, any_scene)(source, side, side / recipe.crop)

        side = self._side_at(step)
        sources = (
            any_scene() if recipe.auto_scale else self._scene_at(opened + place)
            for place in range(rank, recipe.batch, self._team.size)
        )
        images, labels = zip(*map(crop_of, sources), strict=True)
        joined = Detections.join(labels)
        image_ids = np.repeat(np.arange(len(images)), [len(some) for some in labels])
        arrays = np.stack(images), joined.xyxy, joined.class_ids, image_ids
        pixels, *objects = map(torch.from_numpy, arrays)
        return pixels, Targets(objects[0], objects[1], objects[2].long(), is_calm)

    def free_memory(self) -> None:
        self._library.free_memory()

    def _scene_at(self, position: int) -> Scene:
        lap, place = divmod(position, len(self._library))
        return self._library[int(self._order(0 if self._spec.recipe.auto_scale else lap)[place])]

    def _shuffle(self, lap: int) -> Indices:
        return np.random.default_rng([self._seed, lap, 1]).permutation(len(self._library))

    def _side_at(self, step: int) -> int:
        factors, crop = self._spec.augmentation.multi_scale, self._spec.recipe.crop
        low, high = sorted(max(2, round(factor * crop / 32)) for factor in factors)
        rng = np.random.default_rng([self._seed, step // _STEPS_AT_ONE_SIZE, 2])
        return 32 * int(rng.integers(low, high + 1))
