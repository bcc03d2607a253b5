"""What is kept of a picture in order to recognise it turned, mirrored, recoloured or in part.

A landmark is a light or dark spot, described by the pattern around it as seen from its own
direction. SIFT would do the same, at four times the cost and without the mirrors.
"""

from typing import NamedTuple

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Indices, Pixels, Size
from fieldlens.core.images import Photo, resize, size_of

SIDE = 320
"""Places are in the pixels of the picture at this long side."""
THUMBNAIL_SHRINK = 4

_SPOTS_AT_SHRINK = {1.0: 110, 1.26: 65, 1.59: 50, 2.0: 35}
_GRID = 3.0 * np.stack(np.meshgrid(np.arange(-2.5, 3), np.arange(-2.5, 3))).reshape(2, -1).astype(
    np.float32
)
_ACROSS, _DOWN = _GRID[:, abs(_GRID).max(axis=0) > 2]  # the spot itself tells little
_MIRRORED = np.lexsort((_ACROSS, -_DOWN))
_HANDEDNESS = _DOWN * np.exp(-(_ACROSS**2 + _DOWN**2) / 50)
_RING = np.array([6 * wave(np.arange(12) * np.pi / 6) for wave in (np.cos, np.sin)], np.float32)
_MARGIN = 9
_FAINTEST = 0.15
_LEAST_ROUND = 0.14
PATTERN_LENGTH = len(_ACROSS)

Rim = tuple[Pixels, ...]
"""A picture's outermost pixels: at the left, right, top and bottom."""


class Signature(NamedTuple):
    places: Floats
    """`[N, 2]`, xy."""
    patterns: Indices
    """`int8[N, PATTERN_LENGTH]`, each of length 127."""
    thumbnail: Pixels
    """Grey."""
    rim: Rim


def signature_of(photo: Photo) -> Signature:
    size = _scaled(photo.size, SIDE / max(photo.size))
    pixels = photo.pixels(size)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    places, patterns = [], []
    for shrink, count in _SPOTS_AT_SHRINK.items():
        smaller = resize(grey, _scaled(size, 1 / shrink))
        spots, around = _landmarks(smaller.astype(np.float32), count)
        places.append((spots + 0.5) * np.divide(size, size_of(smaller)))
        patterns.append(around)
    thumbnail = resize(grey, _scaled(size, 1 / THUMBNAIL_SHRINK))
    rim = tuple(line.copy() for line in (pixels[:, 0], pixels[:, -1], pixels[0], pixels[-1]))
    return Signature(
        np.vstack(places).astype(np.float16), as_patterns(np.vstack(patterns)), thumbnail, rim
    )


def as_patterns(samples: Floats) -> Indices:
    """Rows without their brightness and contrast."""
    samples = samples - samples.mean(axis=1, keepdims=True)
    return np.rint(127 * samples / (np.linalg.norm(samples, axis=1, keepdims=True) + 1e-6)).astype(
        np.int8
    )


def _scaled(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _landmarks(grey: Floats, count: int) -> tuple[Floats, Floats]:
    """The places of the strongest spots, and the samples around each."""
    fine = cv2.GaussianBlur(grey, (9, 9), 1.5)
    coarse = cv2.GaussianBlur(fine, (13, 13), 2.6)
    detail = fine - coarse
    x, y = _spots(detail, count)
    if not len(x):
        return np.zeros((0, 2)), np.zeros((0, PATTERN_LENGTH), np.float32)
    # The direction in which the surroundings get lighter.
    ring = cv2.remap(coarse, x + _RING[0], y + _RING[1], cv2.INTER_LINEAR)
    angle = np.arctan2((ring * _RING[1]).sum(axis=1), (ring * _RING[0]).sum(axis=1))[:, None]
    cos, sin = np.cos(angle), np.sin(angle)
    maps = x + cos * _ACROSS - sin * _DOWN, y + sin * _ACROSS + cos * _DOWN
    samples = cv2.remap(detail, *maps, cv2.INTER_LINEAR)
    # A mirror swaps the two sides of that direction, so one side is always made the lighter.
    is_mirrored = (samples * _HANDEDNESS).sum(axis=1, keepdims=True) < 0
    return np.hstack([x, y]), np.where(is_mirrored, samples[:, _MIRRORED], samples)


def _spots(detail: Floats, count: int) -> tuple[Floats, Floats]:
    """Columns of x and of y, to a fraction of a pixel."""
    strength = abs(detail)
    is_peak = (strength == cv2.dilate(strength, np.ones((5, 5), np.uint8))) & (strength > _FAINTEST)
    inner = is_peak[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    ys, xs = np.add(np.divmod(np.flatnonzero(inner), max(1, inner.shape[1])), _MARGIN)
    centre = 2 * detail[ys, xs]
    across = detail[ys, xs - 1] + detail[ys, xs + 1] - centre
    down = detail[ys - 1, xs] + detail[ys + 1, xs] - centre
    twist = (
        detail[ys + 1, xs + 1]
        + detail[ys - 1, xs - 1]
        - detail[ys + 1, xs - 1]
        - detail[ys - 1, xs + 1]
    )
    # A peak on an edge curves one way only, and could be anywhere along it.
    roundness = (across * down - twist**2 / 16) / ((across + down) ** 2 + 1e-9)
    is_spot = roundness > _LEAST_ROUND
    strongest = np.argsort(-strength[ys, xs] * is_spot, kind="stable")[: min(count, is_spot.sum())]
    xs, ys = xs[strongest], ys[strongest]

    def refined(position: Indices, before: Floats, after: Floats) -> Floats:
        """The top of the parabola through three neighbours."""
        return position + (after - before) / (2 * (2 * strength[ys, xs] - before - after) + 1e-6)

    x = refined(xs, strength[ys, xs - 1], strength[ys, xs + 1]).astype(np.float32)[:, None]
    y = refined(ys, strength[ys - 1, xs], strength[ys + 1, xs]).astype(np.float32)[:, None]
    return x, y


def each_way_round(picture: Pixels) -> list[Pixels]:
    return [np.rot90(side, turns) for side in (picture, picture.T) for turns in range(4)]
