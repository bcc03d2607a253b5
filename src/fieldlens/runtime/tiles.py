"""Run any detector tile by tile, and give each object once and whole.

Two tiles saw the same object when their boxes agree inside the strip that both cover. Such
detections are matched, one to one. An object is then its best untruncated detection or, where
every tile truncated it, the union of their boxes.
"""

from collections.abc import Sequence

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Indices, Pixels, Size
from fieldlens.core.boxes import area, as_boxes, clip
from fieldlens.core.detections import Detections, Detector
from fieldlens.core.images import size_of
from fieldlens.core.neighbours import overlapping_pairs
from fieldlens.core.views import Window

_SAME_OBJECT_IOU = 0.5
_EDGE_MARGIN = 3
"""A box this close to a tile's edge may go on beyond it."""


def detect_in_tiles(detector: Detector, image: Pixels, tiles: Sequence[Window]) -> Detections:
    """Detections in the pixels of `image`, best first."""
    parts = []
    for left, top, right, bottom in tiles:
        found = detector(image[top:bottom, left:right])
        parts.append(found.with_boxes(found.xyxy + as_boxes([left, top] * 2)))
    if len(parts) == 1:
        return parts[0].best_first()
    windows = as_boxes(tiles)
    found = Detections.join(parts)
    tile_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    is_truncated = _touches_seam(found.xyxy, windows[tile_of], size_of(image))
    links, is_refuted = _compare_neighbours(found, windows, tile_of, is_truncated, size_of(image))
    objects = _group(links, tile_of)

    ranked = np.lexsort((-found.scores, is_truncated, objects))
    leaders = ranked[np.diff(objects[ranked], prepend=-1) > 0]
    unions = found.xyxy.copy()
    np.minimum.at(unions[:, :2], objects, found.xyxy[:, :2])
    np.maximum.at(unions[:, 2:], objects, found.xyxy[:, 2:])
    whole = found.with_boxes(np.where(is_truncated[:, None], unions[objects], found.xyxy))
    is_confirmed = np.isin(objects, objects[~is_refuted])
    return whole[leaders[is_confirmed[leaders]]].best_first()


def _touches_seam(boxes: Boxes, windows: Boxes, size: Size) -> Flags:
    """Whether each box reaches an edge of its window that is not an edge of the image."""
    inset = (boxes - windows) * as_boxes([1, 1, -1, -1])
    return ((inset <= _EDGE_MARGIN) & (windows != as_boxes([0, 0, *size]))).any(axis=1)


def _compare_neighbours(
    found: Detections, windows: Boxes, tile_of: Indices, is_truncated: Flags, size: Size
) -> tuple[list[tuple[float, int, int]], Flags]:
    """Candidate links as (strength, detection, detection), and which detections are refuted.

    A truncated detection is refuted by a neighbour that sees all around it: unless the neighbour
    confirms it, it is a sliver of something else.
    """
    members = np.split(np.arange(len(found)), np.searchsorted(tile_of, range(1, len(windows))))
    links: list[tuple[float, int, int]] = []
    is_refuted = np.zeros(len(found), bool)
    touching = overlapping_pairs(windows, windows, 0)
    for first, second, _ in zip(*touching.subset(touching.rows < touching.columns), strict=True):
        strip = clip(windows[[first]], windows[second])[0]
        seen = []
        for own, other in ((first, second), (second, first)):
            boxes = found.xyxy[members[own]]
            inside = clip(boxes, strip)
            is_clear = ~_touches_seam(boxes, windows[[other]], size)
            is_refuted[members[own]] |= is_truncated[members[own]] & is_clear
            seen.append((members[own][area(inside) > 0], inside[area(inside) > 0]))
        (ours, our_boxes), (theirs, their_boxes) = seen
        pairs = overlapping_pairs(our_boxes, their_boxes, _SAME_OBJECT_IOU)
        rows, columns, agreement = pairs.subset(pairs.overlaps > _SAME_OBJECT_IOU)
        a, b = ours[rows], theirs[columns]
        # Pairs that pass are ranked by how sure both tiles are, then by class and fit.
        strength = agreement + 0.1 * (found.class_ids[a] == found.class_ids[b])
        strength *= np.minimum(found.scores[a], found.scores[b])
        links += zip(strength.tolist(), a.tolist(), b.tolist(), strict=True)
    return links, is_refuted


def _group(links: list[tuple[float, int, int]], tile_of: Indices) -> Indices:
    """Label each detection with one detection of its object. No object is twice in one tile."""
    label = list(range(len(tile_of)))
    groups = [{tile: detection} for detection, tile in enumerate(tile_of.tolist())]
    for _, first, second in sorted(links, reverse=True):
        kept, merged = label[first], label[second]
        if groups[kept].keys().isdisjoint(groups[merged]):
            groups[kept].update(groups[merged])
            for detection in groups[merged].values():
                label[detection] = kept
    return np.array(label, np.int64)
