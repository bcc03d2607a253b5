"""What a model's training objects look like, so that those of another crop can be told from them.

An object is described by the colour and texture of its box, its surroundings and its scene. The
training objects give a Gaussian, and a new one is judged by its Mahalanobis distance from that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldlens.core.arrays import Boxes, Floats, Indices, Pixels
from fieldlens.core.images import resize

_WINDOWS = (1, 32), (3, 64), (16, 96)
"""A window's side as a multiple of the object's, and the pixels that it is resized to."""
_BLURS = 1, 2, 4
_COLOUR_NOISE, _CONTRAST_NOISE, _TEXTURE_NOISE = 0.02, 0.03, 0.06
"""Differences of this size in a log ratio mean nothing, however alike the training objects are."""
_FAINTEST_DETAIL = 0.02
"""About two grey levels, which a video codec adds or takes away."""
_LIGHTS = (1.12, 1, 0.82), (0.88, 1, 1.15), (1.4, 1.4, 1.4), (0.4, 0.4, 0.4)
"""Gains that stand for warm, cool, harsh and dim light."""
_COMPONENTS, _FOLDS, _USUAL_SHARE = 32, 4, 0.9


@dataclass(frozen=True)
class Appearance:
    mean: tuple[float, ...]
    components: tuple[tuple[float, ...], ...]
    """The covariance is the identity, plus the outer product of each of these with itself."""
    usual_distance: float = 1.0
    """Nine in ten objects of photos that were left out of the fit lie within this."""

    @staticmethod
    def fit(photos: Sequence[Floats]) -> "Appearance":
        """From each photo's `training_features`. Neighbours stay in one fold, being alike."""
        whole = fit_gaussian(np.vstack(photos))
        folds = np.array_split(np.arange(len(photos)), min(_FOLDS, len(photos)))
        distances = []
        for fold in folds:
            others = [rows for index, rows in enumerate(photos) if index not in fold] or photos
            held_out = np.vstack([photos[index] for index in fold.tolist()])
            distances += fit_gaussian(np.vstack(others)).distances(held_out).tolist()
        # Noise alone would put an object at the root of the number of features.
        usual = max(np.quantile(distances, _USUAL_SHARE), np.sqrt(len(whole.mean)) * 0.7)
        return Appearance(whole.mean, whole.components, round(float(usual), 2))

    def distances(self, features: Floats) -> Floats:
        """For each row, as a multiple of the usual distance."""
        components, offsets = np.array(self.components), features - self.mean
        along = offsets @ components.T
        explained = (along**2 / (1 + (components**2).sum(axis=1))).sum(axis=1)
        return np.sqrt(((offsets**2).sum(axis=1) - explained).clip(0)) / self.usual_distance


def object_features(image: Pixels, boxes: Boxes) -> Floats:
    """A row for each box, in units of the noise."""
    return np.array([_features(_windows(image, box)) for box in boxes])


def training_features(image: Pixels, boxes: Boxes, turn: int) -> Floats:
    """Each object as it is, and in another light, which `turn` varies from photo to photo."""
    rows = []
    for number, box in enumerate(boxes, turn):
        windows = _windows(image, box)
        rows += [_features(windows), _features([in_other_light(one, number) for one in windows])]
    return np.array(rows)


def in_other_light(image: Pixels, number: int) -> Pixels:
    return cv2.transform(image, np.diag(_LIGHTS[number % len(_LIGHTS)]))


def fit_gaussian(rows: Floats) -> Appearance:
    mean = rows.mean(axis=0)
    _, spreads, directions = np.linalg.svd((rows - mean) / np.sqrt(len(rows)), full_matrices=False)
    components = (spreads[:, None] * directions)[:_COMPONENTS].round(2) + 0.0
    return Appearance(tuple(mean.round(2).tolist()), tuple(map(tuple, components.tolist())))


def _windows(image: Pixels, box: Boxes) -> list[Pixels]:
    """Each is moved to lie within the image, as far as it can."""
    size, centre, sides = np.array(image.shape[1::-1]), (box[:2] + box[2:]) / 2, box[2:] - box[:2]
    windows = []
    for multiple, pixels in _WINDOWS:
        wanted = sides if multiple == 1 else np.full(2, multiple * sides.max())
        width, height = extent = wanted.round().clip(1, size).astype(int)
        left, top = (centre - extent / 2).round().clip(0, size - extent).astype(int)
        windows.append(resize(image[top : top + height, left : left + width], (pixels, pixels)))
    return windows


def _features(windows: Sequence[Pixels]) -> Floats:
    return np.concatenate([_window_features(window) for window in windows])


def _window_features(window: Pixels) -> Floats:
    """All are of log ratios, which the brightness of the light leaves alone."""
    logs = cv2.log(window.astype(np.float32) + np.float32(0.15 * window.mean() + 1))
    channels = cv2.transform(logs, np.array([[0, 1, 0], [-1, 1, 0], [0, 1, -1]], np.float32))
    middle, ring, corners, disc = (channels.reshape(-1, 3)[part] for part in _parts(len(window)))
    colours = quantiles(disc[:, 1:], (0.2, 0.5, 0.8))
    contrasts = np.r_[middle.mean(0) - ring.mean(0), disc.mean(0) - corners.mean(0)]
    details = []
    for sigma in _BLURS:
        blurred = cv2.GaussianBlur(channels, (4 * sigma + 1,) * 2, sigma)
        details.append(cv2.absdiff(channels, blurred).reshape(-1, 3)[_parts(len(window))[-1]])
        channels = blurred
    textures = np.log(quantiles(np.hstack(details), (0.3, 0.9)) + _FAINTEST_DETAIL)
    return np.r_[colours / _COLOUR_NOISE, contrasts / _CONTRAST_NOISE, textures / _TEXTURE_NOISE]


def quantiles(columns: NDArray[Any], shares: Sequence[float]) -> Floats:
    """Several times quicker than NumPy's own, which interpolates."""
    ordered = np.sort(np.ascontiguousarray(columns.T), axis=1)
    return ordered[:, [int(share * len(columns)) for share in shares]].ravel()


@cache
def _parts(side: int) -> tuple[Indices, ...]:
    """At most some thousand pixels of a square's middle, ring, corners, and middle with ring."""
    radii = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, side)] * 2)).ravel()
    parts = radii < 0.45, (radii >= 0.45) & (radii < 0.9), radii >= 0.9, radii < 0.9
    return tuple(np.flatnonzero(part)[:: 1 + side**2 // 2000] for part in parts)
