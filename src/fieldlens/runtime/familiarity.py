"""Whether a photo is like those that a model was trained on.

Windows of a thumbnail are described by their colour and texture, and judged by their Mahalanobis
distance from those of the training photos. The thumbnail has a fixed ratio to the working image,
so that a tile and the whole photo that it was cut from look alike.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.images import Photo, resize
from fieldlens.core.views import Sizes, plan_tiles
from fieldlens.runtime.appearance import Appearance, fit_gaussian, in_other_light, quantiles

_WINDOW, _MOST_REDUCTION = 80, 8
_MOST_WINDOWS = 4
_LOGS = np.log(np.arange(256, dtype=np.float32) + 12)
_OPPONENTS = np.array([[0.3, 0.5, 0.2], [-1, 1, 0], [0, 1, -1]], np.float32)
"""Lightness, green against red, and green against blue."""
_COLOUR_NOISE, _CONTRAST_NOISE, _LIGHT_NOISE, _TEXTURE_NOISE = 0.06, 0.2, 0.25, 0.12
_FAINTEST_DETAIL = 0.005
_LIMIT_FOR_ONE_PHOTO, _LIMIT_POWER = 17.6, -0.29
"""The distance that is still usual falls with this power of the number of training photos..."""
_SCORE_ALLOWANCE = 0.55
"""...and its logarithm rises by so much times the score of the photo's best box."""


def windows_of(photo: Photo, sizes: Sizes, scale: float) -> list[Pixels]:
    reduction = np.clip(sizes.scale * sizes.long_side / _WINDOW, 1, _MOST_REDUCTION)
    width, height = sizes.working_size(photo.size, scale / reduction)
    thumbnail = photo.pixels((width, height))
    if max(width, height) < 1.5 * _WINDOW:
        return [resize(thumbnail, (_WINDOW, _WINDOW))]
    tiles = plan_tiles((width, height), _WINDOW, 0, whole=True)
    chosen = np.linspace(0, len(tiles) - 1, min(len(tiles), _MOST_WINDOWS)).round().astype(int)
    parts = (thumbnail[y1:y2, x1:x2] for x1, y1, x2, y2 in (tiles[index] for index in chosen))
    return [resize(part, (_WINDOW, _WINDOW)) for part in parts]


def training_scenes(photo: Photo, sizes: Sizes, turn: int) -> Floats:
    """Each window as it is, and in another light, which `turn` varies from photo to photo."""
    windows = windows_of(photo, sizes, sizes.scale_for(photo.size))
    relit = [in_other_light(window, number) for number, window in enumerate(windows, turn)]
    return np.array([_features(window) for window in windows + relit])


def fit_scenes(photos: Sequence[Floats]) -> Appearance:
    """From each photo's `training_scenes`."""
    limit = _LIMIT_FOR_ONE_PHOTO * len(photos) ** _LIMIT_POWER
    return replace(fit_gaussian(np.vstack(photos)), usual_distance=round(limit, 2))


def is_unfamiliar(scenes: Appearance, windows: Sequence[Pixels], best_score: float) -> bool:
    """`best_score` is the network's own."""
    distance = np.median(scenes.distances(np.array([_features(one) for one in windows])))
    return bool(distance > math.exp(_SCORE_ALLOWANCE * best_score))


def _features(window: Pixels) -> Floats:
    """In units of the noise. Nearly all are of log ratios, which brightness leaves alone."""
    channels = cv2.transform(cv2.LUT(window, _LOGS), _OPPONENTS)
    levels = quantiles(channels[::2, ::2].reshape(-1, 3), (0.05, 0.25, 0.5, 0.75, 0.95))
    lightness, colours = levels[:5], levels[5:]
    details = []
    for step in (2, 1, 1):
        halved = cv2.pyrDown(channels)
        detail = cv2.absdiff(channels, cv2.pyrUp(halved))[::step, ::step]
        details.append(quantiles(detail.reshape(-1, 3), (0.25, 0.6, 0.95)))
        channels = halved
    return np.r_[
        colours / _COLOUR_NOISE,
        (lightness[[0, 1, 3, 4]] - lightness[2]) / _CONTRAST_NOISE,
        lightness[2] / _LIGHT_NOISE,
        np.log(np.concatenate(details) + _FAINTEST_DETAIL) / _TEXTURE_NOISE,
    ]
