"""Vegetation outside the crops' boxes that may be crop all the same."""

from dataclasses import dataclass

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Pixels
from fieldlens.core.boxes import sides
from fieldlens.weed_maps.components import Components
from fieldlens.weed_maps.foliage import Foliage
from fieldlens.weed_maps.weed_map import CROP, SOIL, UNKNOWN, WEED

_EDGE_SHARE = 0.002
"""Of the image's long side. Leaves are often dim or discoloured in a frame's outermost pixels."""
# These are shares of a crop's side.
_RIM = 0.25
"""So near the edge, too little of a plant may show to judge it."""
_HIDDEN_REACH = 0.7
"""A plant that is mostly out of view has leaves this far in, whose stalks may not show."""
_LEAF_WIDTH, _PLANT_WIDTH = 0.1, 0.3
"""Of the square that fits into a broad leaf, and into a whole plant of such leaves."""

_LIKE_PLANT, _LIKE_MAT = 0.6, 0.8
"""The likeness from which a component is spared. Much of any green mat has the crop's colours."""
_LEAST_REMAINDER = 0.25
"""A mat of which less than this is left to weed is more likely the crop itself."""


@dataclass(frozen=True)
class Surroundings:
    """What is known of the crop, and of the image's limits."""

    crop_side: float
    foliage: Foliage | None
    """None where no crop is in view, so that any leaf could be like the crop's."""
    may_miss: bool
    """Whether the detector can overlook a whole plant."""
    beyond: Pixels | None = None
    """For part of a mosaic, a mask of where it has no data; the part's own edges cut nothing."""


def mark_unknown(mask: Pixels, components: Components, around: Surroundings) -> Flags:
    """Mark what cannot be told from the crop, and give the components that are weed all over.

    That is all of one that the frame cuts, unless it is a mat unlike the crop: there only the rim,
    and leaves that are like the crop's. It is also a whole one with the crop's look.
    """
    side, foliage = around.crop_side, around.foliage
    is_cut = _is_near_edge(components, mask, around.beyond, edge_width(mask))
    is_mat = is_cut & (sides(components.boxes).max(axis=1) > side)
    is_alike = (is_mat | _has_crops_shape(mask, components, around)) if around.may_miss else is_mat
    if foliage and is_alike.any():
        likeness = foliage.likeness(components.labels, components.count)
        is_alike = is_alike & (likeness >= np.where(is_mat, _LIKE_MAT, _LIKE_PLANT))
    is_mat = is_mat & ~is_alike
    if foliage and is_mat.any():
        doubtful = _near_edge(mask, around.beyond, round(_RIM * side)) | foliage.leaves_outside()
        left = np.bincount(
            components.labels[::4, ::4][doubtful[::4, ::4] == 0], minlength=components.count
        )
        is_mat &= 4**2 * left >= _LEAST_REMAINDER * components.areas
        mats = np.zeros_like(mask)
        components.fill(mats, is_mat, 1)
        np.putmask(mask, (mats & doubtful).view(bool), UNKNOWN)
    components.fill(mask, (is_cut | is_alike) & ~is_mat, UNKNOWN)
    return ~is_cut & ~is_alike


def edge_width(image: Pixels) -> int:
    return max(1, round(_EDGE_SHARE * max(image.shape)))


def is_at_edge(boxes: Boxes, image: Pixels, depth: int | None = None) -> Flags:
    (height, width), edge = image.shape[:2], depth or edge_width(image)
    x1, y1, x2, y2 = boxes.T
    return (x1 < edge) | (y1 < edge) | (x2 > width - edge) | (y2 > height - edge)


def _has_crops_shape(mask: Pixels, components: Components, around: Surroundings) -> Flags:
    """Only a broad-leaved crop can be told by that: weeds are as spindly as a carrot."""
    side = around.crop_side
    step = max(1, int(_LEAF_WIDTH * side / 4))
    small, labels = mask[::step, ::step], components.labels[::step, ::step]

    def broad(green: Flags, width: float) -> Flags:
        square = np.ones((round(width * side / step) | 1,) * 2, np.uint8)
        return cv2.morphologyEx(green.view(np.uint8), cv2.MORPH_OPEN, square) > 0

    is_plant, is_leaf = np.zeros((2, components.count), bool)
    if around.foliage and not broad(small == CROP, _PLANT_WIDTH).any():
        return is_plant
    is_plant[labels[broad(small == WEED, _PLANT_WIDTH)]] = True
    if not around.foliage:  # with no colour to go by, any small weed would pass for a leaf
        return is_plant
    is_leaf[labels[broad(small != SOIL, _LEAF_WIDTH)]] = True
    is_near = _is_near_edge(components, mask, around.beyond, round(_HIDDEN_REACH * side))
    return is_plant | (is_leaf & is_near)


def _is_near_edge(components: Components, mask: Pixels, beyond: Pixels | None, depth: int) -> Flags:
    if beyond is None:
        return is_at_edge(components.boxes, mask, depth)
    return components.touching(_near_edge(mask, beyond, depth))


def _near_edge(mask: Pixels, beyond: Pixels | None, depth: int) -> Pixels:
    if beyond is not None:
        return cv2.dilate(beyond, np.ones((2 * depth + 1,) * 2, np.uint8))
    near = np.ones_like(mask)
    near[depth : len(mask) - depth, depth : mask.shape[1] - depth] = 0
    return near
