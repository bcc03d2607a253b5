"""Which expected box each detection is."""

from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Size
from fieldlens.core.boxes import area, as_boxes, clip, iou, sides

UNMATCHED = -1
SLIVER = 1.3
"""A box whose sides differ by more than this factor may be a part of its object."""

_MATCH_IOU, _PART_INSIDE, _TWIN_IOU = 0.35, 0.85, 0.55
_SLACK, _MOST_SLACK = 0.15, 0.6
"""How far from its expected place an object may be, as shares of its size."""


class Matches(NamedTuple):
    owners: Indices
    """The track of each detection, or `UNMATCHED`."""
    eclipsed: Indices
    """Tracks that got no confident detection, though one lies on their place."""


def match(
    found: Boxes, is_confident: Flags, expected: Boxes, doubts: Floats, standing: Floats, size: Size
) -> Matches:
    """`doubts` are in pixels, and `standing` runs from 0 for a new track to 1 for a sure one."""
    window, extents = (0, 0, *size), sides(expected).mean(axis=1)
    slack = np.minimum(_SLACK * extents + doubts, _MOST_SLACK * extents)
    near = np.flatnonzero(area(clip(_grown(expected, slack), window)) > 0)
    reach = _grown(clip(expected[near], window), slack[near])
    rows, columns = np.nonzero(iou(_grown(found, _SLACK * sides(found).mean(axis=1)), reach))
    tracks = near[columns]

    fit, inside = _overlaps(_grown(found[rows], slack[tracks]), reach[columns])
    # The part that a leaf or the frame's edge shows lies inside the whole, however small it is.
    margins = slack[tracks, None] * (-1, -1, 1, 1)
    _, as_seen = _overlaps(found[rows] + margins, clip(expected[tracks], window) + margins)
    is_match = (fit > _MATCH_IOU) | (np.maximum(inside, as_seen) > _PART_INSIDE)
    # A faint twin must not take an object from a confident box, nor a new track from an old.
    order = np.argsort(-(fit + 0.2 * is_confident[rows] + 0.3 * standing[tracks]), kind="stable")
    order = order[is_match[order]]
    chosen, taken = [UNMATCHED] * len(found), set()
    for row, track in zip(rows[order].tolist(), tracks[order].tolist(), strict=True):
        if chosen[row] == UNMATCHED and track not in taken:
            chosen[row] = track
            taken.add(track)
    # Of two tracks on one object, the surer takes it, even if the other fits a little better.
    twins = order[fit[order] > _TWIN_IOU]
    for row, track in zip(rows[twins].tolist(), tracks[twins].tolist(), strict=True):
        if track not in taken and standing[track] > standing[chosen[row]]:
            chosen[row] = track
            taken.add(track)

    owners = np.array(chosen, np.int64)
    covered = tracks[is_confident[rows] & (fit > _TWIN_IOU)]
    return Matches(owners, np.setdiff1d(covered, owners[is_confident]))


def _grown(boxes: Boxes, margins: Floats) -> Boxes:
    """A sliver also gets its missing width on both sides, since the rest may lie on either."""
    extents = sides(boxes)
    gains = margins[:, None] + (extents[:, ::-1] - SLIVER * extents).clip(0)
    return as_boxes(np.hstack([boxes[:, :2] - gains, boxes[:, 2:] + gains]))


def _overlaps(first: Boxes, second: Boxes) -> tuple[Floats, Floats]:
    """Row by row, the shared area over the union, and over the smaller box."""
    lows, highs = np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]
    shared, areas = (highs - lows).clip(0).prod(axis=1), np.array([area(first), area(second)])
    return shared / (areas.sum(axis=0) - shared), shared / areas.min(axis=0)
