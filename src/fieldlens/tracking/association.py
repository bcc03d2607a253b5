"""Data association: which predicted box each detection is."""

from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Size
from fieldlens.core.boxes import area, as_boxes, clip, iou, sides
from fieldlens.tracking.config import CONFIG

UNMATCHED = -1


class Matches(NamedTuple):
    owners: Indices
    """The track of each detection, or `UNMATCHED`."""
    duplicated: Indices
    """Tracks that got no confident detection, though one lies on their place."""


def match(
    found: Boxes,
    is_confident: Flags,
    predicted: Boxes,
    uncertainty: Floats,
    maturity: Floats,
    size: Size,
) -> Matches:
    """`uncertainty` is in pixels. `maturity` runs from 0 for a new track to 1 for a sure one."""
    window, extents = (0, 0, *size), sides(predicted).mean(axis=1)
    gates = np.minimum(CONFIG.gate * extents + uncertainty, CONFIG.largest_gate * extents)
    near = np.flatnonzero(area(clip(_grown(predicted, gates), window)) > 0)
    reach = _grown(clip(predicted[near], window), gates[near])
    rows, columns = np.nonzero(iou(_grown(found, CONFIG.gate * sides(found).mean(axis=1)), reach))
    tracks = near[columns]

    fit, inside = _overlaps(_grown(found[rows], gates[tracks]), reach[columns])
    # The part that a leaf or the frame's edge shows lies inside the whole, however small it is.
    margins = gates[tracks, None] * (-1, -1, 1, 1)
    _, as_seen = _overlaps(found[rows] + margins, clip(predicted[tracks], window) + margins)
    is_match = (fit > CONFIG.match_iou) | (np.maximum(inside, as_seen) > CONFIG.part_inside)
    # A faint duplicate must not take an object from a confident box, nor a new track from an old.
    order = np.argsort(-(fit + 0.2 * is_confident[rows] + 0.3 * maturity[tracks]), kind="stable")
    order = order[is_match[order]]
    chosen, taken = [UNMATCHED] * len(found), set()
    for row, track in zip(rows[order].tolist(), tracks[order].tolist(), strict=True):
        if chosen[row] == UNMATCHED and track not in taken:
            chosen[row] = track
            taken.add(track)
    # Of two tracks on one object, the surer takes it, even if the other fits a little better.
    duplicates = order[fit[order] > CONFIG.duplicate_iou]
    for row, track in zip(rows[duplicates].tolist(), tracks[duplicates].tolist(), strict=True):
        if track not in taken and maturity[track] > maturity[chosen[row]]:
            chosen[row] = track
            taken.add(track)

    owners = np.array(chosen, np.int64)
    covered = tracks[is_confident[rows] & (fit > CONFIG.duplicate_iou)]
    return Matches(owners, np.setdiff1d(covered, owners[is_confident]))


def _grown(boxes: Boxes, margins: Floats) -> Boxes:
    """A sliver also gets its missing width on both sides, since the rest may lie on either."""
    extents = sides(boxes)
    gains = margins[:, None] + (extents[:, ::-1] - CONFIG.partial_ratio * extents).clip(0)
    return as_boxes(np.hstack([boxes[:, :2] - gains, boxes[:, 2:] + gains]))


def _overlaps(first: Boxes, second: Boxes) -> tuple[Floats, Floats]:
    """Row by row, the shared area over the union, and over the smaller box."""
    lows, highs = np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]
    shared, areas = (highs - lows).clip(0).prod(axis=1), np.array([area(first), area(second)])
    return shared / (areas.sum(axis=0) - shared), shared / areas.min(axis=0)
