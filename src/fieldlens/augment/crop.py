"""Square crops that are scaled and mirrored in the same pass that cuts them."""

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Pixels
from fieldlens.core.boxes import area, as_boxes, clip, sides
from fieldlens.core.images import resize, size_of
from fieldlens.core.plan import PAD_VALUE

_GREY = (PAD_VALUE,) * 3
_MIN_VISIBLE_SHARE = 0.25
_MIN_SIDE = 1.5


def random_crop(
    image: Pixels,
    boxes: Boxes,
    side: int,
    rng: np.random.Generator,
    *,
    near: Floats | None = None,
    scale: float = 1.0,
    flip_vertical: bool = False,
) -> tuple[Pixels, Boxes, Flags]:
    """A crop, the boxes in its pixels, and which of them show enough to be learnt.

    The crop holds the point `near`, or falls anywhere. `scale` is crop pixels per image pixel.
    """
    size = np.array(size_of(image))
    zoom = scale * np.exp(rng.uniform(-0.08, 0.08, 2))
    half = side / 2 / zoom
    centre = rng.uniform(0, size) if near is None else near + rng.uniform(-0.8, 0.8, 2) * half
    centre = centre.clip(np.minimum(half, size - half), np.maximum(half, size - half))
    zoom *= np.where(rng.random(2) < (0.5, 0.5 * flip_vertical), -1, 1)
    shift = side / 2 - centre * zoom

    moved = as_boxes(np.sort(boxes.reshape(-1, 2, 2) * zoom + shift, axis=1))
    inside = clip(moved, (0, 0, side, side))
    shows = area(inside) > _MIN_VISIBLE_SHARE * area(moved)
    shows &= sides(inside).min(axis=1) >= _MIN_SIDE

    if scale < 0.5:  # a warp alone would alias
        image = resize(image, tuple(np.ceil(size * scale).astype(int).tolist()))
        zoom *= size / size_of(image)
    # OpenCV counts from the centre of the first pixel, and boxes from its corner.
    matrix = np.column_stack([np.diag(zoom), shift + (zoom - 1) / 2])
    return cv2.warpAffine(image, matrix, (side, side), borderValue=_GREY), inside, shows
