"""What is kept of a picture in order to recognise it turned, mirrored, recoloured or in part.

A keypoint is a light or dark blob, described by the samples around it as seen from its own
direction. SIFT would do the same, at four times the cost and without the mirrors.
"""

from typing import NamedTuple

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Indices, Pixels, Size
from fieldlens.core.images import Photo, resize, size_of

SIDE = 320
"""Keypoints are in the pixels of the picture at this long side."""
THUMBNAIL_SHRINK = 4

_BLOBS_AT_SHRINK = {1.0: 110, 1.26: 65, 1.59: 50, 2.0: 35}
_STEPS = 3 * np.arange(-2.5, 3, dtype=np.float32)
_GRID = np.stack(np.meshgrid(_STEPS, _STEPS)).reshape(2, -1)
_ACROSS, _DOWN = _GRID[:, abs(_GRID).max(axis=0) > 2]  # the blob itself tells little
_MIRRORED = np.lexsort((_ACROSS, -_DOWN))
_HANDEDNESS = _DOWN * np.exp(-(_ACROSS**2 + _DOWN**2) / 50)
_RING = np.array([6 * wave(np.arange(12) * np.pi / 6) for wave in (np.cos, np.sin)], np.float32)
_MARGIN = 9
_FAINTEST = 0.15
_LEAST_ROUND = 0.14
DESCRIPTOR_LENGTH = len(_ACROSS)

Border = tuple[Pixels, ...]
"""A picture's outermost pixels: at the left, right, top and bottom."""


class Signature(NamedTuple):
    keypoints: Floats
    """`[N, 2]`, xy."""
    descriptors: Indices
    """`int8[N, DESCRIPTOR_LENGTH]`, each of length 127."""
    thumbnail: Pixels
    """Grey."""
    border: Border


def signature_of(photo: Photo) -> Signature:
    size = _scaled(photo.size, SIDE / max(photo.size))
    pixels = photo.pixels(size)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    keypoints, descriptors = [], []
    for shrink, count in _BLOBS_AT_SHRINK.items():
        smaller = resize(grey, _scaled(size, 1 / shrink))
        blobs, around = _describe(smaller.astype(np.float32), count)
        keypoints.append((blobs + 0.5) * np.divide(size, size_of(smaller)))
        descriptors.append(around)
    thumbnail = resize(grey, _scaled(size, 1 / THUMBNAIL_SHRINK))
    border = tuple(line.copy() for line in (pixels[:, 0], pixels[:, -1], pixels[0], pixels[-1]))
    positions = np.vstack(keypoints).astype(np.float16)
    return Signature(positions, as_descriptors(np.vstack(descriptors)), thumbnail, border)


def as_descriptors(samples: Floats) -> Indices:
    """Rows without their brightness and contrast."""
    samples = samples - samples.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(samples, axis=1, keepdims=True) + 1e-6
    return np.rint(127 * samples / lengths).astype(np.int8)


def _scaled(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _describe(grey: Floats, count: int) -> tuple[Floats, Floats]:
    """The positions of the strongest blobs, and the samples around each."""
    fine = cv2.GaussianBlur(grey, (9, 9), 1.5)
    coarse = cv2.GaussianBlur(fine, (13, 13), 2.6)
    detail = fine - coarse
    x, y = _blobs(detail, count)
    if not len(x):
        return np.zeros((0, 2)), np.zeros((0, DESCRIPTOR_LENGTH), np.float32)
    # The direction in which the surroundings get lighter.
    ring = cv2.remap(coarse, x + _RING[0], y + _RING[1], cv2.INTER_LINEAR)
    angle = np.arctan2((ring * _RING[1]).sum(axis=1), (ring * _RING[0]).sum(axis=1))[:, None]
    cos, sin = np.cos(angle), np.sin(angle)
    maps = x + cos * _ACROSS - sin * _DOWN, y + sin * _ACROSS + cos * _DOWN
    samples = cv2.remap(detail, *maps, cv2.INTER_LINEAR)
    # A mirror swaps the two sides of that direction, so one side is always made the lighter.
    is_mirrored = (samples * _HANDEDNESS).sum(axis=1, keepdims=True) < 0
    return np.hstack([x, y]), np.where(is_mirrored, samples[:, _MIRRORED], samples)


def _blobs(detail: Floats, count: int) -> tuple[Floats, Floats]:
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
    is_blob = roundness > _LEAST_ROUND
    strongest = np.argsort(-strength[ys, xs] * is_blob, kind="stable")[: min(count, is_blob.sum())]
    xs, ys = xs[strongest], ys[strongest]

    def refined(position: Indices, before: Floats, after: Floats) -> Floats:
        """The top of the parabola through three neighbours."""
        return position + (after - before) / (2 * (2 * strength[ys, xs] - before - after) + 1e-6)

    x = refined(xs, strength[ys, xs - 1], strength[ys, xs + 1]).astype(np.float32)[:, None]
    y = refined(ys, strength[ys - 1, xs], strength[ys + 1, xs]).astype(np.float32)[:, None]
    return x, y


def orientations(picture: Pixels) -> list[Pixels]:
    return [np.rot90(side, turns) for side in (picture, picture.T) for turns in range(4)]
