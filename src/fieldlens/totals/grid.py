"""Cut an image into patches that a person can count at a glance."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from fieldlens.core.arrays import Boxes, Floats
from fieldlens.core.boxes import has_centre_in
from fieldlens.core.views import Window

_LEAST_SIDE, _OBJECTS_A_SIDE = 640, 16
_MOST_EXPECTED, _SMALLEST_SIDE = 25, 32


def patch_side(object_side: float) -> float:
    return max(_LEAST_SIDE, _OBJECTS_A_SIDE * object_side)


def cut_up(
    window: Window, side: float, boxes: Boxes, chances: Floats
) -> Iterator[tuple[Window, float]]:
    """Patches that share no pixel, each with the sum of the `chances` of the boxes in it."""
    left, top, right, bottom = window
    for (y1, y2), (x1, x2) in product(_spans(top, bottom, side), _spans(left, right, side)):
        yield from _halved((x1, y1, x2, y2), boxes, chances)


def _spans(start: int, end: int, side: float) -> Iterator[tuple[int, int]]:
    count = max(1, math.ceil((end - start) / side - 0.25))
    return pairwise(np.linspace(start, end, count + 1).round().astype(int).tolist())


def _halved(window: Window, boxes: Boxes, chances: Floats) -> Iterator[tuple[Window, float]]:
    """Until no patch is crowded."""
    inside, (x1, y1, x2, y2) = has_centre_in(boxes, window), window
    boxes, chances = boxes[inside], chances[inside]
    if chances.sum() <= _MOST_EXPECTED or max(x2 - x1, y2 - y1) < 2 * _SMALLEST_SIDE:
        yield window, round(float(chances.sum()), 2)
        return
    x, y = (x1 + x2) // 2, (y1 + y2) // 2
    is_wide = x2 - x1 >= y2 - y1
    for half in (
        ((x1, y1, x, y2), (x, y1, x2, y2)) if is_wide else ((x1, y1, x2, y), (x1, y, x2, y2))
    ):
        yield from _halved(half, boxes, chances)
