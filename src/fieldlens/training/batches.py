"""Batches of training patches. A batch depends only on the seed and its step, so runs resume."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fieldlens.augment.image_cache import ImageCache
from fieldlens.augment.pipeline import Pipeline, spec_for_patch
from fieldlens.augment.scene import Scene
from fieldlens.core.arrays import Indices
from fieldlens.core.detections import Detections
from fieldlens.core.views import Sizes
from fieldlens.datasets import Sample
from fieldlens.training.distributed import SINGLE_PROCESS, ProcessGroup
from fieldlens.training.hardware import to_device
from fieldlens.zoo import Spec

_DECODED_PIXELS_PER_PATCH = 100_000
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
        boxes, class_ids, image_ids = (to_device(tensor, device) for tensor in self[:3])
        return Targets(boxes, class_ids, image_ids, self.is_calm)


class PatchBatches:
    """Draws patches from an endless stream of shuffled images.

    At a fixed size it takes the images in turn. With automatic scale, where images may be
    far larger than a patch, it draws from a window that opens a few images a step, so that
    training starts at once. The window keeps sliding over data that does not fit in memory.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        sizes: Sizes,
        spec: Spec,
        seed: int,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        """Each process of a `group` gets its share of every batch."""
        self._sampling, self._augmentation = spec.sampling, spec.augmentation
        self._sizes, self._seed, self._group = sizes, seed, group
        self._cache = ImageCache(samples, sizes, spec.architecture.enhance)
        self._objects = sum(len(sample.objects) for sample in samples)
        self._order = lru_cache(4)(self._shuffle)
        batch, side = spec.sampling.batch, spec.sampling.patch_side
        source_area = np.mean([math.prod(sample.size) for sample in samples])
        self._images_per_step = batch * _DECODED_PIXELS_PER_PATCH / source_area
        self.steps_per_epoch = math.ceil(np.maximum(1, self._cache.areas / side**2).sum() / batch)
        """An epoch has as many pixels in its patches as the images have at the working scale."""

    def __call__(self, step: int, spent: float = 0.0) -> tuple[Tensor, Targets]:
        """`spent` is the share of the budget that is used."""
        sampling, augmentation, rank = self._sampling, self._augmentation, self._group.rank
        rng = np.random.default_rng([self._seed, step, 3, rank] if rank else [self._seed, step])
        is_calm = augmentation.calm_share > 0 and spent >= 1 - augmentation.calm_share
        patches_per_object = sampling.batch * step / spent / self._objects if spent else 0
        opened = int(step * self._images_per_step) if sampling.auto_scale else step * sampling.batch
        side = self._side_at(step)

        def any_scene() -> Scene:
            end = _FIRST_IMAGES + opened
            return self._scene_at(int(rng.integers(max(0, end - self._cache.capacity), end)))

        def patch_at(place: int) -> Scene:
            source = any_scene() if sampling.auto_scale else self._scene_at(opened + place)
            own = spec_for_patch(augmentation, patches_per_object, rng, spent)
            if is_calm:
                own = replace(own, mosaic=0, mixup=0)
            pipeline = Pipeline(own, self._sizes, rng, any_scene)
            return pipeline(source, side, side / sampling.patch_side)

        patches = [patch_at(place) for place in range(rank, sampling.batch, self._group.size)]
        objects = Detections.join([patch.objects for patch in patches])
        image_ids = np.repeat(np.arange(len(patches)), [len(patch.objects) for patch in patches])
        targets = Targets(
            torch.from_numpy(objects.xyxy),
            torch.from_numpy(objects.class_ids).long(),
            torch.from_numpy(image_ids),
            is_calm,
        )
        return torch.from_numpy(np.stack([patch.image for patch in patches])), targets

    def free_memory(self) -> None:
        self._cache.free_memory()

    def _scene_at(self, position: int) -> Scene:
        lap, place = divmod(position, len(self._cache))
        return self._cache[int(self._order(0 if self._sampling.auto_scale else lap)[place])]

    def _shuffle(self, lap: int) -> Indices:
        return np.random.default_rng([self._seed, lap, 1]).permutation(len(self._cache))

    def _side_at(self, step: int) -> int:
        factors, side = self._augmentation.multi_scale, self._sampling.patch_side
        low, high = sorted(max(2, round(factor * side / 32)) for factor in factors)
        rng = np.random.default_rng([self._seed, step // _STEPS_AT_ONE_SIZE, 2])
        return 32 * int(rng.integers(low, high + 1))
