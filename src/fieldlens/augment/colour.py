"""Changes of light."""

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels


def jitter_colour(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Vary saturation, brightness and white balance in one pass. Hue stays: it tells ripeness."""
    saturation = 1 + 0.4 * strength * rng.uniform(-1, 1)
    gains = np.exp(strength * (rng.uniform(-0.3, 0.3) + rng.uniform(-0.05, 0.05, (3, 1))))
    return cv2.transform(image, gains * (saturation * np.eye(3) + (1 - saturation) / 3))
