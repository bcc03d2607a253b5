"""COCO's average precision, with no cap on the boxes in an image.

It equals pycocotools', but looks only at boxes that overlap, so its cost follows their number.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Size
from fieldlens.core.boxes import area
from fieldlens.core.detections import Detections
from fieldlens.core.neighbours import Pairs
from fieldlens.datasets import Sample
from fieldlens.evaluation.matches import assign, by_preference

IOU_LEVELS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)


class SizeRange(NamedTuple):
    """Of boxes' areas: in pixels, or as shares of the image if it `is_relative`."""

    low: float
    high: float
    is_relative: bool = False

    def holds(self, boxes: Boxes, image_size: Size) -> Flags:
        sizes = area(boxes) / math.prod(image_size) if self.is_relative else area(boxes)
        return (self.low <= sizes) & (sizes <= self.high)


class Ranking:
    """All images' detections in one list, by class and then best first, and all their objects."""

    def __init__(
        self,
        samples: Sequence[Sample],
        found: Sequence[Detections],
        candidates: Sequence[Pairs],
        class_count: int,
    ) -> None:
        """`candidates` are the `matches.candidate_pairs` of each image."""
        self._samples, self._found, self._class_count = samples, found, class_count
        self._object_classes = np.concatenate([sample.objects.class_ids for sample in samples])
        self._is_crowd = np.concatenate([sample.objects.is_crowd for sample in samples])
        self._is_difficult = np.concatenate([sample.objects.is_difficult for sample in samples])
        class_ids = np.concatenate([seen.class_ids for seen in found])
        self._order = np.lexsort((-np.concatenate([seen.scores for seen in found]), class_ids))
        self._class_starts = np.searchsorted(class_ids[self._order], range(class_count + 1))

        ranks = np.empty_like(self._order)
        ranks[self._order] = np.arange(len(ranks))
        parts, first_row, first_column = [], 0, 0
        for sample, seen, (rows, columns, overlaps) in zip(samples, found, candidates, strict=True):
            parts.append(Pairs(ranks[first_row + rows], first_column + columns, overlaps))
            first_row, first_column = first_row + len(seen), first_column + len(sample.objects)
        self._pairs = Pairs.join(parts)

    def precision_table(self, sizes: SizeRange) -> Floats:
        """Interpolated precision `[class, IoU level, recall level]`; NaN with no objects."""
        table = np.full((self._class_count, len(IOU_LEVELS), len(RECALL_LEVELS)), np.nan)
        is_wanted = np.concatenate([sizes.holds(s.objects.xyxy, s.size) for s in self._samples])
        is_wanted &= ~self._is_difficult
        objects = np.bincount(self._object_classes[is_wanted], minlength=self._class_count)
        if not objects.any():
            return table
        images = zip(self._samples, self._found, strict=True)
        is_in_range = np.concatenate([sizes.holds(seen.xyxy, s.size) for s, seen in images])
        is_in_range = is_in_range[self._order]
        pairs = by_preference(self._pairs, ~is_wanted)

        for level, least in enumerate(IOU_LEVELS):
            rows, columns = assign(pairs.subset(pairs.overlaps >= least), self._is_crowd)
            # A detection counts if its object does or, with none, if its own size is in range.
            is_right, is_counted = np.zeros_like(is_in_range), is_in_range.copy()
            is_right[rows] = is_counted[rows] = is_wanted[columns]
            for class_id in np.flatnonzero(objects):
                own = slice(*self._class_starts[class_id : class_id + 2])
                hits = is_right[own][is_counted[own]]
                table[class_id, level] = _interpolated_precision(hits, objects[class_id])
        return table


def _interpolated_precision(is_right: Flags, objects: int) -> Floats:
    """The best precision at or beyond each of `RECALL_LEVELS`. `is_right` is best first."""
    right_so_far = np.arange(1, np.count_nonzero(is_right) + 1)
    precision = right_so_far / (np.flatnonzero(is_right) + 1)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return np.append(best_from_here, 0)[np.searchsorted(right_so_far / objects, RECALL_LEVELS)]
