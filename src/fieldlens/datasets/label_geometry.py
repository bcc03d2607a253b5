"""Labels in their image's pixels: fitted to it, and compared with those of another file."""

import math

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Size
from fieldlens.core.boxes import as_boxes, rescale
from fieldlens.core.detections import Detections
from fieldlens.core.images import PhotoFile
from fieldlens.datasets.formats.labels import Labels, tidy_name

_EDGE_TOLERANCE = 0.02
"""The share of an image by which a box may overshoot without remark."""
# Exports round to whole pixels, count from 0 or 1, and may keep only three decimals of a share.
_ROUNDING_PIXELS, _ROUNDING_SHARE = 2, 0.001


def fit(labels: Labels, photo: PhotoFile) -> Labels:
    """In the upright image's pixels, however they were drawn. Raises `ValueError`."""
    own, doubts = labels.objects, list(labels.doubts)
    frame = np.array(photo.size * 2, np.float32)
    boxes = as_boxes(own.xyxy * frame if labels.is_normalised else own.xyxy)
    has_size = not labels.is_normalised and min(labels.size) > 0
    if has_size:
        boxes = _from_size(boxes, labels.size, photo)
    if labels.is_as_stored:
        boxes = photo.turn_upright(boxes)
    elif len(boxes) and photo.is_turned and not (has_size and photo.size != photo.stored_size):
        doubts.append(("unsure rotation", "taken as drawn on the upright picture"))

    if len(boxes) and (boxes.min() < 0 or (boxes > frame).any()):
        inside = np.minimum(np.maximum(boxes, 0), frame)
        if (abs(boxes - inside) > _EDGE_TOLERANCE * frame).any():
            is_outside = ((boxes[:, :2] > photo.size) | (boxes[:, 2:] < 0)).any(axis=1)
            if is_outside.any():
                raise ValueError(f"object {is_outside.argmax() + 1} is outside {photo.path.name}")
            doubts.append(("past the edge", f"by {abs(boxes - inside).max():.0f} px"))
        boxes = inside
    objects = Detections(boxes, own.scores, own.class_ids, flags=own.flags)
    return Labels(labels.file, labels.format, objects, labels.names, photo.size, doubts)


def difference(first: Labels, second: Labels, *, by_name: bool) -> str | None:
    """How two fitted labellings of one image differ, in a few words; None if they agree."""
    ours, theirs = first.objects, second.objects
    slack = _ROUNDING_PIXELS + _ROUNDING_SHARE * max(first.size)
    # A format with no flags may have been written without points, crowds or difficult objects.
    for our_part, their_part in (
        (np.ones(len(ours), bool), np.ones(len(theirs), bool)),
        (~ours.is_point, ~theirs.is_point),
        (~ours.is_crowd, ~theirs.is_crowd),
        (~ours.is_difficult, ~theirs.is_difficult),
    ):
        names = _names(first, our_part, by_name), _names(second, their_part, by_name)
        if _match(ours.xyxy[our_part], theirs.xyxy[their_part], *names, slack):
            return None
    if len(ours) != len(theirs):
        return f"{len(ours)} and {len(theirs)} objects"
    return "other places or classes"


def _names(labels: Labels, part: Flags, by_name: bool) -> list[str]:
    names = [tidy_name(name).casefold() if by_name else "" for name in labels.names]
    return [names[class_id] for class_id in labels.objects.class_ids[part].tolist()]


def _match(
    ours: Boxes, theirs: Boxes, our_names: list[str], their_names: list[str], slack: float
) -> bool:
    if len(ours) != len(theirs):
        return False
    if our_names == their_names and (abs(ours - theirs) <= slack).all():
        return True  # in the same order, as is usual
    is_free, classes = np.ones(len(theirs), bool), np.array(their_names)
    for box, name in zip(ours, our_names, strict=True):
        gaps = np.where(is_free & (classes == name), abs(theirs - box).max(axis=1), np.inf)
        if gaps.min() > slack:
            return False
        is_free[gaps.argmin()] = False
    return True


def _from_size(boxes: Boxes, size: Size, photo: PhotoFile) -> Boxes:
    def has_shape_of(other: Size) -> bool:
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
