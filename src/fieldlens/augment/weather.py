"""Rain, fog, glare and dusk, at a strength from 0 to 1.

Each is laid out on a frame of 640 px and stretched over the image, so a photo looks the same at
any resolution.
"""

from collections.abc import Callable

import cv2
import numpy as np

from fieldlens.augment.colour import add_noise
from fieldlens.core.arrays import Floats, Pixels, Size
from fieldlens.core.images import size_of

_FRAME = 640


def rain(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Up to 1% of the pixels become bright specks, stretched into slanting streaks."""
    width, height = _frame(image)
    angle = np.radians(rng.uniform(-30, 30))
    reach = (10 + 15 * strength) * np.array([np.sin(angle), np.cos(angle)])
    streaks = np.zeros((height, width), np.uint8)
    for brightness in (50, 100, 200):
        middles = rng.uniform(0, (width, height), (round(strength * width * height / 300), 1, 2))
        lines = (middles + np.stack([-reach, reach])).astype(np.int32)
        cv2.polylines(streaks, list(lines), False, brightness)
    return _veil(image, 235, cv2.GaussianBlur(streaks, (3, 3), 0) * (0.8 / 255))


def fog(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Atmospheric scattering, `image * t + grey * (1 - t)`, thickest at the centre."""
    depth = np.maximum(0, _FRAME**0.5 - 0.04 * _distances(image, np.full(2, 0.5)))
    return _veil(image, 128, 1 - np.exp(-0.14 * strength * depth))


def glare(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """The sun in the upper half of the frame: a white bloom, and haze over the rest."""
    bloom = np.exp(-((_distances(image, rng.uniform(0, (1, 0.5))) / (0.4 * _FRAME)) ** 2))
    return _veil(image, 255, np.minimum(1, strength * (0.25 + bloom)))


def dusk(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Down to a sixth of the brightness, bluer, and with a sensor's noise."""
    gains = (np.array([0.12, 0.15, 0.22])) ** strength
    return add_noise(cv2.transform(image, np.diag(gains)), 4 * strength, rng)


WEATHER: dict[str, Callable[[Pixels, float, np.random.Generator], Pixels]] = {
    "rain": rain,
    "fog": fog,
    "glare": glare,
    "dusk": dusk,
}


def _frame(image: Pixels) -> Size:
    width, height = (max(1, round(side * _FRAME / max(size_of(image)))) for side in size_of(image))
    return width, height


def _distances(image: Pixels, point: Floats) -> Floats:
    """In frame pixels, from a point given as shares of the frame; coarse, since they are smooth."""
    xs, ys = (
        (np.arange(0.5, 64) / 64 - share) * side
        for share, side in zip(point, _frame(image), strict=True)
    )
    return np.hypot(xs, ys[:, None])


def _veil(image: Pixels, grey: int, opacity: Floats) -> Pixels:
    cover = cv2.resize(opacity.astype(np.float32), size_of(image))
    return cv2.blendLinear(image, np.full_like(image, grey), 1 - cover, cover)
