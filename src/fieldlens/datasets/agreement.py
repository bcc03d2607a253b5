"""Whether two label files of one image hold the same objects."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Size
from fieldlens.datasets.formats.marks import Marks, tidy_name

# Exports round to whole pixels, count from 0 or 1, and may keep only three decimals of a share.
_ROUNDING_PIXELS, _ROUNDING_SHARE = 2, 0.001


class Fitted(NamedTuple):
    marks: Marks
    boxes: Boxes
    """In the pixels of the upright image."""
    has_names: bool
    """False for YOLO's numbers, where no list says what they mean."""


def difference(first: Fitted, second: Fitted, size: Size) -> str | None:
    """In a few words; None if the two agree."""
    slack = _ROUNDING_PIXELS + _ROUNDING_SHARE * max(size)
    # A format with no flags may have been written without the crowds, or the difficult objects.
    omissions: list[tuple[Collection[int], Collection[int]]] = [
        ((), ()),
        (first.marks.crowds, second.marks.crowds),
        (first.marks.difficult, second.marks.difficult),
    ]
    if any(_match(first, second, *omitted, slack) for omitted in omissions):
        return None
    if len(first.boxes) != len(second.boxes):
        return f"{len(first.boxes)} and {len(second.boxes)} objects"
    return "other places or classes"


def _match(
    first: Fitted,
    second: Fitted,
    not_first: Collection[int],
    not_second: Collection[int],
    slack: float,
) -> bool:
    ours = [index for index in range(len(first.boxes)) if index not in not_first]
    theirs = [index for index in range(len(second.boxes)) if index not in not_second]
    if len(ours) != len(theirs):
        return False
    by_name = first.has_names and second.has_names
    our_boxes, our_names = first.boxes[ours], _names(first, ours, by_name)
    their_boxes, their_names = second.boxes[theirs], _names(second, theirs, by_name)
    if our_names == their_names and (abs(our_boxes - their_boxes) <= slack).all():
        return True  # in the same order, as is usual
    is_free, classes = np.ones(len(theirs), bool), np.array(their_names)
    for box, name in zip(our_boxes, our_names, strict=True):
        gaps = np.where(is_free & (classes == name), abs(their_boxes - box).max(axis=1), np.inf)
        if gaps.min() > slack:
            return False
        is_free[gaps.argmin()] = False
    return True


def _names(fitted: Fitted, indices: list[int], by_name: bool) -> list[str]:
    return [tidy_name(fitted.marks.names[index]).casefold() if by_name else "" for index in indices]
