"""The ground that belongs to the crop. Masks are `uint8`, of 0 and 1."""

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Pixels
from fieldlens.core.boxes import sides
from fieldlens.weed_maps.components import Components

_TIP_REACH, _LEAF_REACH = 0.2, 0.7
"""How far past its margin anything, and one leaf, may go, as shares of the plant's box."""
_LEAF_SHARE = 0.15
"""The most that one leaf adds to the green in the box."""


def boxes_alone(vegetation: Pixels, crops: Boxes, margin: float) -> Pixels:
    spared = np.zeros_like(vegetation)
    for x1, y1, x2, y2 in _grown(crops, margin, vegetation):
        spared[y1:y2, x1:x2] = 1
    return spared


def spare_leaves(vegetation: Pixels, spared: Pixels, crops: Boxes, margin: float) -> Components:
    """Add to `spared` the green that grows out of a box and ends nearby, and give all the rest.

    What is larger than a leaf, or runs on beyond one's reach, is a weed that touches the crop.
    """
    components = Components(vegetation & (1 - spared))
    if not len(crops):
        return components
    plants = Components(vegetation)
    parents, extents = components.parents_among(plants), components.boxes
    is_spared, shares = (
        np.zeros(components.count, bool),
        (0, margin + _TIP_REACH, margin + _LEAF_REACH),
    )
    for box, near, far in zip(*(_grown(crops, s, vegetation) for s in shares), strict=True):
        in_box, green = plants.areas_within(box)
        nearby = components.areas_within(far)[0]
        is_leaf = _is_within(extents[nearby], far)
        is_leaf &= components.areas[nearby] <= _LEAF_SHARE * green.sum()
        # Joined to the green in the box, and not just to something in the margin.
        is_joined = np.isin(parents[nearby], in_box)
        is_spared[nearby] |= is_joined & (is_leaf | _is_within(extents[nearby], near))
    components.fill(spared, is_spared, 1)
    components.remove(is_spared)
    return components


def _grown(boxes: Boxes, margin: float, image: Pixels) -> Boxes:
    """In whole pixels within the image. `margin` is a share of each box's mean side."""
    by = margin * sides(boxes).mean(axis=1, keepdims=True)
    corners = np.hstack([np.floor(boxes[:, :2] - by), np.ceil(boxes[:, 2:] + by)])
    return corners.clip(0, image.shape[::-1] * 2).astype(int)


def _is_within(boxes: Boxes, bounds: Boxes) -> Flags:
    x1, y1, x2, y2 = boxes.T
    return (x1 >= bounds[0]) & (y1 >= bounds[1]) & (x2 <= bounds[2]) & (y2 <= bounds[3])
