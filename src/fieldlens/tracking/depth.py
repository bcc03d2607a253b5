"""Where detections are in space, from a depth image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fieldlens.core.arrays import Floats
from fieldlens.core.boxes import centres
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError

_CORE = 0.7
"""Depth is read in an ellipse of this share of the box, which leaves out what is behind."""
_LEAST_SHOWING = 0.15
_FEWEST_PIXELS = 4


def locate(
    found: Detections,
    depth: NDArray[Any],
    intrinsics: Sequence[float] | ArrayLike,
    *,
    metres_per_unit: float | None = None,
) -> Floats:
    """`[N, 3]` in metres: x right, y down and z ahead, of each object's near surface.

    `depth` is aligned to the colour image: whole numbers are millimetres and others metres, unless
    `metres_per_unit` is given. `intrinsics` is `fx, fy, cx, cy`, or the 3x3 camera matrix. An
    object with no depth is NaN.
    """
    focal, principal = _pinhole(intrinsics)
    depth = np.asarray(depth)
    depth = depth[:, :, 0] if depth.shape[2:] == (1,) else depth
    if depth.ndim != 2 or (found.xyxy[:, 2:] > np.add(depth.shape[::-1], 1)).any():
        raise InputError(
            f"depth must be one channel of the colour image's size, not of shape {depth.shape}"
        )
    unit = metres_per_unit or (0.001 if np.issubdtype(depth.dtype, np.integer) else 1.0)
    z = unit * np.array([_distance(depth, box, float(focal.mean())) for box in found.xyxy])
    # Intrinsics count from the centre of the first pixel, and boxes from its corner.
    rays = (centres(found.xyxy) - 0.5 - principal) / focal
    return np.column_stack([rays * z[:, None], z])


def _distance(depth: NDArray[Any], box: Floats, focal: float) -> float:
    """Of the furthest layer that fills a fair part of the box: anything nearer is hiding it."""
    x1, y1 = np.floor(box[:2]).astype(int).clip(0)
    patch = depth[y1 : math.ceil(box[3]), x1 : math.ceil(box[2])]
    rows, columns = (np.linspace(-1, 1, 2 * n + 1)[1::2] for n in patch.shape)
    values = patch[np.hypot(rows[:, None], columns) <= _CORE].astype(float)
    values = values[np.isfinite(values) & (values > 0)]
    if len(values) < _FEWEST_PIXELS:
        return math.nan
    far = np.quantile(values, 1 - _LEAST_SHOWING, method="lower")
    radius = far * max(patch.shape) / 2 / focal
    return float(np.median(values[abs(values - far) <= radius]))


def _pinhole(intrinsics: Sequence[float] | ArrayLike) -> tuple[Floats, Floats]:
    numbers = np.asarray(intrinsics, float).ravel()
    numbers = numbers[[0, 4, 2, 5]] if len(numbers) == 9 else numbers
    if len(numbers) != 4 or not (np.isfinite(numbers).all() and (numbers[:2] > 0).all()):
        raise InputError("intrinsics must be fx, fy, cx, cy in pixels, or a 3x3 camera matrix")
    return numbers[:2], numbers[2:]
