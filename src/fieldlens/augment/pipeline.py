"""A data recipe's steps, in their order."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fieldlens.augment.colour import add_noise, jitter_colour, jitter_hsv, recolour
from fieldlens.augment.composites import copy_paste, mixup, mosaic, occlude
from fieldlens.augment.geometry import random_crop
from fieldlens.augment.scene import Scene
from fieldlens.augment.weather import fog, rain
from fieldlens.core.boxes import sides
from fieldlens.core.views import Sizes
from fieldlens.zoo import Augmentation

_WEATHER_STRENGTHS = 0.35, 1.0
_NOISE_DEVIATIONS = 3, 15


@dataclass(frozen=True)
class Pipeline:
    recipe: Augmentation
    sizes: Sizes
    rng: np.random.Generator
    another: Callable[[], Scene]
    """Gives some other training scene, to mix in."""

    def __call__(self, scene: Scene, side: int, scale: float = 1.0) -> Scene:
        """An augmented square of `side` px, from a scene at the working scale times `scale`."""
        recipe, rng = self.recipe, self.rng
        if self._happens(recipe.mosaic):
            four = [scene, *(self.another() for _ in range(3))]
            canvas = mosaic([self._dressed(four[index]) for index in rng.permutation(4)])
            centre = rng.uniform(0.25, 0.75, 2) * len(canvas.image)
            crop = random_crop(canvas, side, recipe, rng, scale=self._zoomed(scale), centre=centre)
        else:
            crop = self._cropped(scene, side, scale)
        if self._happens(recipe.mixup):
            crop = mixup(crop, self._cropped(self.another(), side, scale))
        if recipe.recolour and self._happens(recipe.recolour):  # an unused step draws no number
            crop = recolour(crop, rng)
        image = jitter_colour(crop.image, recipe.colour, rng) if recipe.colour else crop.image
        image = jitter_hsv(image, recipe, rng)
        if self._happens(recipe.noise):
            image = add_noise(image, rng.uniform(*_NOISE_DEVIATIONS), rng)
        return crop.showing(image)

    def _dressed(self, scene: Scene) -> Scene:
        """What happens to a whole photo, before it is cut."""
        recipe, rng = self.recipe, self.rng
        if self._happens(recipe.copy_paste):
            scene = copy_paste(scene, self.another(), rng)
        if self._happens(recipe.occlusion):
            scene = occlude(scene, rng)
        if self._happens(recipe.rain + recipe.fog):
            weather = rain if rng.uniform(0, recipe.rain + recipe.fog) < recipe.rain else fog
            scene = scene.showing(weather(scene.image, rng.uniform(*_WEATHER_STRENGTHS), rng))
        return scene

    def _cropped(self, scene: Scene, side: int, scale: float) -> Scene:
        scene, near, scale = self._dressed(scene), None, self._zoomed(scale)
        if len(scene.objects) and self._happens(self.recipe.on_object):
            box = scene.objects.xyxy[[self.rng.integers(len(scene.objects))]]
            near = box.reshape(2, 2).mean(axis=0)
            is_zoomed_out = sides(box).max() > self.sizes.reach
        else:
            is_zoomed_out = self._happens(0.25)  # that view has background to learn as well
        scale /= self.sizes.zoom_out if is_zoomed_out else 1
        return random_crop(scene, side, self.recipe, self.rng, scale=scale, near=near)

    def _zoomed(self, scale: float) -> float:
        factor = math.exp(self.recipe.zoom * self.rng.uniform(-1, 1))
        low, high = sorted(self.recipe.scale_range)
        return scale * factor * self.rng.uniform(low, high)

    def _happens(self, probability: float) -> bool:
        return self.rng.random() < probability
