"""An augmentation's steps, in their order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fieldlens.augment.colour import add_noise, blur, jitter_colour, jitter_hsv, recolour
from fieldlens.augment.composites import copy_paste, mixup, mosaic, occlude
from fieldlens.augment.geometry import random_patch
from fieldlens.augment.scene import Scene
from fieldlens.augment.weather import fog, rain
from fieldlens.core.boxes import sides
from fieldlens.core.views import Sizes
from fieldlens.zoo import Augmentation

_WEATHER_STRENGTHS = 0.35, 1.0
_NOISE_DEVIATIONS = 3, 15
_BLUR_FACTORS = 1.5, 2.5
_MOST_MIXUP, _MIXUP_ENDS_AT = 0.4, 0.9


@dataclass(frozen=True)
class Pipeline:
    spec: Augmentation
    sizes: Sizes
    rng: np.random.Generator
    another: Callable[[], Scene]
    """Gives some other training scene, to mix in."""

    def __call__(self, scene: Scene, side: int, scale: float = 1.0) -> Scene:
        """An augmented square of `side` px, from a scene at the working scale times `scale`."""
        spec, rng = self.spec, self.rng
        if self._happens(spec.mosaic):
            four = [scene, *(self.another() for _ in range(3))]
            canvas = mosaic([self._before_cutting(four[index]) for index in rng.permutation(4)])
            centre = rng.uniform(0.25, 0.75, 2) * len(canvas.image)
            patch = random_patch(canvas, side, spec, rng, scale=self._zoomed(scale), centre=centre)
        else:
            patch = self._patch_of(scene, side, scale)
        if self._happens(spec.mixup):
            patch = mixup(patch, self._patch_of(self.another(), side, scale))
        if spec.recolour and self._happens(spec.recolour):  # an unused step draws no number
            patch = recolour(patch, rng)
        image = jitter_colour(patch.image, spec.colour, rng) if spec.colour else patch.image
        image = jitter_hsv(image, spec, rng)
        if spec.blur and self._happens(spec.blur):
            detail = min(1, self.sizes.scale) / self.sizes.scale  # an enlarged photo has less
            image = blur(image, rng.uniform(*_BLUR_FACTORS) / detail)
        if self._happens(spec.noise):
            image = add_noise(image, rng.uniform(*_NOISE_DEVIATIONS), rng)
        return patch.showing(image)

    def _before_cutting(self, scene: Scene) -> Scene:
        spec, rng = self.spec, self.rng
        if self._happens(spec.copy_paste):
            scene = copy_paste(scene, self.another(), rng)
        if self._happens(spec.occlusion):
            scene = occlude(scene, rng)
        if self._happens(spec.rain + spec.fog):
            weather = rain if rng.uniform(0, spec.rain + spec.fog) < spec.rain else fog
            scene = scene.showing(weather(scene.image, rng.uniform(*_WEATHER_STRENGTHS), rng))
        return scene

    def _patch_of(self, scene: Scene, side: int, scale: float) -> Scene:
        scene = self._before_cutting(scene)
        near, scale = None, self._zoomed(scale)
        if len(scene.objects) and self._happens(self.spec.on_object):
            box = scene.objects.xyxy[[self.rng.integers(len(scene.objects))]]
            near = box.reshape(2, 2).mean(axis=0)
            is_zoomed_out = bool(sides(box).max() > self.sizes.reach)
        else:
            is_zoomed_out = self._happens(0.25)  # that view has background to learn as well
        if is_zoomed_out:
            scale /= self.sizes.zoom_out
        return random_patch(scene, side, self.spec, self.rng, scale=scale, near=near)

    def _zoomed(self, scale: float) -> float:
        factor = math.exp(self.spec.zoom * self.rng.uniform(-1, 1))
        low, high = sorted(self.spec.scale_range)
        return scale * factor * self.rng.uniform(low, high)

    def _happens(self, probability: float) -> bool:
        return self.rng.random() < probability


def spec_for_patch(
    spec: Augmentation, patches_per_object: float, rng: np.random.Generator, spent: float = 0.0
) -> Augmentation:
    """Harder patches, for a training that would otherwise overfit its few objects.

    They slow a short training, so they go by how often each object will be seen.
    `patches_per_object` is over the whole budget, of which the share `spent` is used.
    """
    need = patches_per_object / spec.variety_at if spec.variety_at else 0
    may_turn = spec.quarter_turns or spec.symmetry not in ("mirror", "none")
    if not need or rng.random() >= need:
        is_turned = spec.variety_at and spec.turned and rng.random() < spec.turned
        return replace(spec, quarter_turns=may_turn) if is_turned else spec
    low, high = sorted(spec.scale_range)
    mixup = _MOST_MIXUP * min(1, need - 1) if spent < _MIXUP_ENDS_AT else 0
    return replace(
        spec,
        quarter_turns=may_turn,
        zoom=0.4 * spec.zoom,
        scale_range=(0.6 * low, 1.3 * high),
        stretch=max(spec.stretch, 0.2),
        hue=max(spec.hue, 0.02),
        contrast=max(spec.contrast, 0.3),
        mixup=max(spec.mixup, mixup),
    )
