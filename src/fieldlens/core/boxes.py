"""Geometry of `xyxy` boxes."""

import numpy as np
from numpy.typing import ArrayLike

from fieldlens.core.arrays import Boxes, Flags, Floats, Size


def as_boxes(values: ArrayLike) -> Boxes:
    return np.asarray(values, np.float32).reshape(-1, 4)


def sides(boxes: Boxes) -> Floats:
    """Widths and heights, `[N, 2]`."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: Boxes) -> Floats:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def around(points: Floats, extents: ArrayLike) -> Boxes:
    """Boxes with these centres, and these widths and heights."""
    half = np.divide(extents, 2)
    return as_boxes(np.hstack([points - half, points + half]))


def hull(boxes: Boxes) -> Boxes:
    """The one box that holds them all."""
    return as_boxes([*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)])


def has_centre_in(boxes: Boxes, window: ArrayLike, slack: float = 0) -> Flags:
    """Windows that share an edge share no box, unless `slack` widens them."""
    (low, high), points = np.reshape(window, (2, 2)), centres(boxes)
    return np.all((points >= low - slack) & (points < high + slack), axis=1)


def area(boxes: Boxes) -> Floats:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def clip(boxes: Boxes, window: ArrayLike) -> Boxes:
    """Cut the boxes down to a window, itself `xyxy`."""
    left, top, right, bottom = np.asarray(window)
    return boxes.clip(as_boxes([left, top] * 2), as_boxes([right, bottom] * 2))


def rescale(boxes: Boxes, source: Size, target: Size) -> Boxes:
    """Move boxes from an image of one size to the same image at another."""
    return as_boxes(boxes * np.tile(np.divide(target, source), 2))


def iou(first: Boxes, second: Boxes) -> Floats:
    """Intersection over union of every pair, `[N, M]`; 0 where both boxes are empty."""
    shared = _shared_area(first, second)
    return shared / np.maximum(area(first)[:, None] + area(second) - shared, 1e-9)


def share_inside(boxes: Boxes, regions: Boxes) -> Floats:
    """How much of each box lies in each region, `[N, M]`."""
    return _shared_area(boxes, regions) / np.maximum(area(boxes)[:, None], 1e-9)


def _shared_area(first: Boxes, second: Boxes) -> Floats:
    a, b = first.T[:, :, None], second.T[:, None, :]
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    return width * height
