"""Which pixels are plants. Each method gives a `uint8` mask of 0 and 1."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from fieldlens.core.arrays import Pixels
from fieldlens.core.enhancement import enhance
from fieldlens.weed_maps.components import Components

Mask = Pixels

_ZERO = 128
_GREENNESS = np.array([-0.62, 1, -0.38])
_SURE_SHARE, _SURE_MARGIN = 0.09, 3
"""A pixel is surely a plant when its greenness passes this share of its green, by this much."""
_OPPONENTS = np.c_[[_GREENNESS, _GREENNESS - [0, _SURE_SHARE, 0], [-1, 1, 0]], [_ZERO] * 3]
_EDGE_SHARE = 0.32
"""A leaf ends this far along the way from the soil's greenness to the plants'."""
_GLARE_LEVEL, _GLARE_SHARE = 215, 0.015
_SAMPLED = 20_000


def seeded(image: Pixels) -> Mask:
    """Grow plants from pixels that are green beyond doubt, as far as this frame's soil allows.

    No threshold is forced on the frame, so bare soil stays bare and a full canopy whole. Sureness
    goes by a ratio, which a shadow leaves alone, and straw fails it by having more red than green.
    """
    opponents = cv2.GaussianBlur(cv2.transform(image, _OPPONENTS), (3, 3), 0)
    sure = cv2.inRange(opponents, np.array([0, _ZERO + _SURE_MARGIN, _ZERO]), np.full(3, 255))
    seeds = cv2.erode(sure, _square(3))
    if not cv2.countNonZero(seeds):
        return seeds
    greenness = cv2.extractChannel(opponents, 0)
    step = max(1, int((sure.size / _SAMPLED) ** 0.5))
    sample, is_sure = greenness[::step, ::step], sure[::step, ::step] > 0
    soil = np.median(sample[~is_sure]) if not is_sure.all() else _ZERO
    plants = np.median(sample[is_sure] if is_sure.any() else greenness[seeds > 0])
    edge = max(soil + _EDGE_SHARE * (plants - soil), soil + 2 * _SURE_MARGIN)
    likely = cv2.max(cv2.threshold(greenness, float(edge), 255, cv2.THRESH_BINARY)[1], sure)

    components = Components(likely)
    components.fill(likely, ~components.touching(seeds), 0)
    return _with_glare(np.bitwise_and(likely, 1), image)


def _with_glare(mask: Mask, image: Pixels) -> Mask:
    """Add the white highlights that lie within leaves."""
    white = cv2.inRange(image, np.full(3, _GLARE_LEVEL), np.full(3, 255))
    if not cv2.countNonZero(white):
        return mask
    side = int(_GLARE_SHARE * max(mask.shape)) | 1
    return cv2.max(mask, cv2.min(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _square(side)), white))


def _as_published(segment: Callable[[Pixels], Mask], image: Pixels) -> Mask:
    """The paper's steps before and after each method that it compares."""
    opened = cv2.morphologyEx(segment(enhance(image)), cv2.MORPH_OPEN, _square(3))
    return cv2.morphologyEx(opened, cv2.MORPH_CLOSE, _square(5))


def _otsu(channel: Pixels) -> Mask:
    return cv2.threshold(channel, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1]


def _excess_green(image: Pixels) -> Mask:
    return _otsu(cv2.transform(image, np.array([[-1.0, 2, -1]])))


def _green(image: Pixels) -> Mask:
    return _otsu(cv2.extractChannel(image, 1))


def _hue(image: Pixels) -> Mask:
    """Turned so that soil, whose red lies at both ends of the scale, is all at the low one."""
    hue = cv2.extractChannel(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), 0)
    return _otsu(cv2.LUT(hue, ((np.arange(256) + 60) % 180).astype(np.uint8)))


def _lab_a(image: Pixels) -> Mask:
    return _otsu(255 - cv2.extractChannel(cv2.cvtColor(image, cv2.COLOR_RGB2Lab), 1))


def _k_means(image: Pixels) -> Mask:
    """Two clusters of Lab chroma, started from the a channel's split so as to need no seed."""
    chroma = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)[..., 1:].reshape(-1, 2).astype(np.float32)
    start = _lab_a(image).reshape(-1, 1).astype(np.int32)
    if start.min() == start.max():
        return _lab_a(image)
    stop = cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 20, 0.1
    _, labels, centres = cv2.kmeans(chroma, 2, start, stop, 1, cv2.KMEANS_USE_INITIAL_LABELS)
    return (labels.reshape(image.shape[:2]) == centres[:, 0].argmin()).astype(np.uint8)


def _square(side: int) -> Mask:
    return np.ones((side, side), np.uint8)


DEFAULT_METHOD = "seeded"
METHODS: dict[str, Callable[[Pixels], Mask]] = {
    DEFAULT_METHOD: seeded,
    "paper": partial(_as_published, _excess_green),
    "green": partial(_as_published, _green),
    "hue": partial(_as_published, _hue),
    "lab-a": partial(_as_published, _lab_a),
    "k-means": partial(_as_published, _k_means),
}
