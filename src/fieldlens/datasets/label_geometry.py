"""Lay labels on their image, whichever way round and at whatever size they were drawn."""

import math

import numpy as np

from fieldlens.core.arrays import Boxes
from fieldlens.core.boxes import as_boxes, rescale
from fieldlens.core.images import PhotoFile
from fieldlens.datasets.formats.marks import Marks

_A_HAIR = 0.02
"""The share of an image by which a box may overshoot without remark."""


def fit(marks: Marks, photo: PhotoFile) -> tuple[Boxes, list[tuple[str, str]]]:
    """The boxes in the upright image's pixels, and any doubts. Raises `ValueError`."""
    doubts, frame = list(marks.doubts), np.array(photo.size * 2, np.float32)
    is_told = not marks.is_relative and min(marks.size) > 0
    if marks.is_relative:
        boxes = as_boxes(np.array(marks.boxes).reshape(-1, 4) * frame)
    else:
        boxes = as_boxes(marks.boxes)
    if is_told:
        boxes = _from_size(boxes, (round(marks.size[0]) or 1, round(marks.size[1]) or 1), photo)
    if len(boxes) and photo.is_turned and not (is_told and photo.size != photo.stored_size):
        doubts.append(("unsure rotation", "taken as drawn on the upright picture"))

    if not len(boxes) or (boxes.min() >= 0 and (boxes <= frame).all()):
        return boxes, doubts
    inside = np.minimum(np.maximum(boxes, 0), frame)
    if (abs(boxes - inside) > _A_HAIR * frame).any():
        is_outside = ((boxes[:, :2] > photo.size) | (boxes[:, 2:] < 0)).any(axis=1)
        if is_outside.any():
            raise ValueError(f"object {is_outside.argmax() + 1} is outside {photo.path.name}")
        doubts.append(("past the edge", f"by {abs(boxes - inside).max():.0f} px"))
    return inside, doubts


def _from_size(boxes: Boxes, size: tuple[int, int], photo: PhotoFile) -> Boxes:
    def has_shape_of(other: tuple[int, int]) -> bool:
        return math.isclose(size[0] / size[1], other[0] / other[1], rel_tol=0.01)

    if size == photo.size:
        return boxes
    if has_shape_of(photo.size):
        return rescale(boxes, size, photo.size)
    if has_shape_of(photo.stored_size):
        return photo.turn_upright(rescale(boxes, size, photo.stored_size))
    raise ValueError(
        f"drawn on a {size[0]}x{size[1]} picture, but {photo.path.name} is "
        f"{photo.size[0]}x{photo.size[1]}: it was turned or cropped after labelling"
    )
