"""Changes of light."""

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels
from fieldlens.zoo import Augmentation


def jitter_colour(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Vary saturation, brightness and white balance in one pass. Hue stays: it tells ripeness."""
    saturation = 1 + 0.4 * strength * rng.uniform(-1, 1)
    gains = np.exp(strength * (rng.uniform(-0.3, 0.3) + rng.uniform(-0.05, 0.05, (3, 1))))
    return cv2.transform(image, gains * (saturation * np.eye(3) + (1 - saturation) / 3))


def jitter_hsv(image: Pixels, recipe: Augmentation, rng: np.random.Generator) -> Pixels:
    """Shift hue, and scale saturation, brightness and contrast."""
    limits = np.array([recipe.hue, recipe.saturation, recipe.brightness, recipe.contrast])
    if not limits.any():
        return image
    hue, saturation, brightness, contrast = limits * rng.uniform(-1, 1, 4)
    hsv, levels = cv2.cvtColor(image, cv2.COLOR_RGB2HSV), np.arange(256)
    middle = cv2.mean(hsv)[2] if contrast else 0
    values = (middle + (levels - middle) * (1 + contrast)) * (1 + brightness)
    table = np.dstack([np.rint(levels + 180 * hue) % 180, levels * (1 + saturation), values])
    return cv2.cvtColor(cv2.LUT(hsv, table.clip(0, 255).astype(np.uint8)), cv2.COLOR_HSV2RGB)


def add_noise(image: Pixels, deviation: float, rng: np.random.Generator) -> Pixels:
    noise = deviation * rng.standard_normal(image.shape, np.float32)
    return cv2.add(image, noise, dtype=cv2.CV_8U)
