"""Changes of light."""

import cv2
import numpy as np

from fieldlens.augment.scene import Scene
from fieldlens.core.arrays import Pixels
from fieldlens.core.images import resize, size_of
from fieldlens.zoo import Augmentation

_LIKE_COLOURS = 30
"""Pixels within about this distance of an object's own hue and saturation belong to it."""


def jitter_colour(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Vary saturation, brightness and white balance in one pass. Hue stays: it tells ripeness."""
    saturation = 1 + 0.4 * strength * rng.uniform(-1, 1)
    gains = np.exp(strength * (rng.uniform(-0.3, 0.3) + rng.uniform(-0.05, 0.05, (3, 1))))
    return cv2.transform(image, gains * (saturation * np.eye(3) + (1 - saturation) / 3))


def jitter_hsv(image: Pixels, spec: Augmentation, rng: np.random.Generator) -> Pixels:
    """Shift hue, and scale saturation, brightness and contrast."""
    limits = np.array([spec.hue, spec.saturation, spec.brightness, spec.contrast])
    if not limits.any():
        return image
    hue, saturation, brightness, contrast = limits * rng.uniform(-1, 1, 4)
    hsv, levels = cv2.cvtColor(image, cv2.COLOR_RGB2HSV), np.arange(256)
    middle = cv2.mean(hsv)[2] if contrast else 0
    values = (middle + (levels - middle) * (1 + contrast)) * (1 + brightness)
    table = np.dstack([np.rint(levels + 180 * hue) % 180, levels * (1 + saturation), values])
    return cv2.cvtColor(cv2.LUT(hsv, table.clip(0, 255).astype(np.uint8)), cv2.COLOR_HSV2RGB)


def recolour(scene: Scene, rng: np.random.Generator) -> Scene:
    """Give all the objects one new colour, as if they were another kind. Leaves keep theirs."""
    hsv = np.array([[[rng.uniform(-30, 70) % 360, rng.uniform(0.15, 1), 1]]], np.float32)
    wanted = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0] * rng.uniform(0.6, 1.4)
    image = scene.image.copy()
    for x1, y1, x2, y2 in scene.objects.xyxy.round().astype(int).tolist():
        if min(x2 - x1, y2 - y1) < 4:
            continue
        patch = scene.image[y1:y2, x1:x2].astype(np.float32)
        rows, columns = (np.linspace(-1, 1, length) for length in patch.shape[:2])
        radii, light = np.hypot(rows[:, None], columns), patch.max(axis=2, keepdims=True)
        tints = 255 * patch / (light + 8)
        distances = np.linalg.norm(tints - np.median(tints[radii < 0.6], axis=0), axis=2)
        opacity = ((1.1 - radii) * 6).clip(0, 1) * (2 - distances / _LIKE_COLOURS).clip(0, 1)
        spot = image[y1:y2, x1:x2]
        spot[:] = spot + opacity[..., None] * ((light * wanted).clip(0, 255) - spot)
    return scene.showing(image)


def blur(image: Pixels, factor: float) -> Pixels:
    """As a photo of fewer pixels looks once it is enlarged."""
    width, height = size_of(image)
    return resize(resize(image, (round(width / factor), round(height / factor))), (width, height))


def add_noise(image: Pixels, deviation: float, rng: np.random.Generator) -> Pixels:
    noise = deviation * rng.standard_normal(image.shape, np.float32)
    return cv2.add(image, noise, dtype=cv2.CV_8U)
