"""Which detections are right, by IoU or by their centres, and which objects were missed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices
from fieldlens.core.boxes import around, centres, share_inside, sides
from fieldlens.core.detections import Detections
from fieldlens.core.neighbours import Pairs, overlapping_pairs
from fieldlens.datasets import Sample

Match = Literal["iou", "centre"]

MATCH_IOU = 0.5
UNMATCHED = -1


@dataclass(frozen=True)
class Outcome:
    """One image's detections, best first, less those of difficult objects."""

    sample: Sample
    found: Detections
    objects: Indices
    """The object that each detection found, or `UNMATCHED`."""

    @property
    def true_count(self) -> int:
        return int((~self.sample.objects.is_difficult).sum())

    @property
    def is_right(self) -> Flags:
        return self.objects != UNMATCHED

    @property
    def is_missed(self) -> Flags:
        missed = ~self.sample.objects.is_difficult
        missed[self.objects[self.is_right]] = False
        return missed

    def above(self, threshold: float) -> "Outcome":
        confident = self.found.scores >= threshold
        return Outcome(self.sample, self.found[confident], self.objects[confident])

    def confusions(self, background: int, by: Match) -> tuple[Indices, Indices]:
        """The true and the predicted class of every object and detection."""
        truth, missed = self.sample.objects.class_ids, self.is_missed
        objects = self.objects.copy()
        wrong, free = np.flatnonzero(~self.is_right), np.flatnonzero(missed)
        boxes, labelled = _exact(self.found.xyxy), _exact(self.sample.objects.xyxy)
        pairs = _close_pairs(boxes[wrong], labelled[free], by)
        neither = np.zeros(len(free), bool)
        rows, columns = assign(by_preference(pairs, is_ignored=neither), is_crowd=neither)
        objects[wrong[rows]], missed[free[columns]] = free[columns], False
        true_classes = np.concatenate([np.append(truth, background)[objects], truth[missed]])
        return true_classes, np.append(self.found.class_ids, np.full(missed.sum(), background))


def candidate_pairs(sample: Sample, found: Detections, by: Match = "iou") -> Pairs:
    """Each detection (row) with each object (column) of its class that it could have found.

    For a crowd, the overlap is the share of the detection that lies in it.
    """
    boxes, truth = _exact(found.xyxy), _exact(sample.objects.xyxy)
    is_crowd = sample.objects.is_crowd
    pairs = _close_pairs(boxes, truth, by)
    if is_crowd.any():
        within = overlapping_pairs(boxes, truth[is_crowd], MATCH_IOU, share_inside)
        within = within._replace(columns=np.flatnonzero(is_crowd)[within.columns])
        pairs = Pairs.join([pairs.subset(~is_crowd[pairs.columns]), within])
    return pairs.subset(found.class_ids[pairs.rows] == sample.objects.class_ids[pairs.columns])


def match(sample: Sample, found: Detections, candidates: Pairs) -> Outcome:
    """`found` is best first, and `candidates` are its `candidate_pairs`."""
    truth = sample.objects
    rows, columns = assign(by_preference(candidates, truth.is_difficult), truth.is_crowd)
    objects = np.full(len(found), UNMATCHED)
    objects[rows] = columns
    counted = ~np.append(truth.is_difficult, False)[objects]
    return Outcome(sample, found[counted], objects[counted])


def outcome_of(sample: Sample, found: Detections) -> Outcome:
    found = found[sample.is_labelled_at(found.xyxy)].best_first()
    return match(sample, found, candidate_pairs(sample, found))


def by_preference(pairs: Pairs, is_ignored: Flags) -> Pairs:
    """In COCO's order: by row; then objects that count, the best overlap, the last object."""
    keys = -pairs.columns, -pairs.overlaps, is_ignored[pairs.columns], pairs.rows
    return pairs.subset(np.lexsort(keys))


def assign(pairs: Pairs, is_crowd: Flags) -> tuple[Indices, Indices]:
    """Give each row in turn its first column that is still free. A crowd stays free."""
    chosen, taken, last_served = [], set(), -1
    columns = pairs.columns.tolist()
    rows = zip(pairs.rows.tolist(), columns, is_crowd[pairs.columns].tolist(), strict=True)
    for index, (row, column, stays_free) in enumerate(rows):
        if row != last_served and (stays_free or column not in taken):
            chosen.append(index)
            taken.add(column)
            last_served = row
    return pairs.rows[chosen], pairs.columns[chosen]


def _close_pairs(boxes: Floats, truth: Floats, by: Match) -> Pairs:
    if by == "iou":
        return overlapping_pairs(boxes, truth, MATCH_IOU)
    squares = around(centres(truth), sides(truth).max(axis=1, keepdims=True))
    return overlapping_pairs(around(centres(boxes), 0), squares, MATCH_IOU, _closeness)


def _closeness(found: Boxes, squares: Boxes) -> Floats:
    """Stands in for IoU: 1 at an object's centre, and 0.5 at half its longer side from there."""
    distances = np.linalg.norm(centres(found)[:, None] - centres(squares), axis=2)
    return 1 - distances / np.maximum(sides(squares)[:, 0], 1e-9)


def _exact(boxes: Boxes) -> Floats:
    """Float64, as in pycocotools: an overlap may lie right at a level."""
    return boxes.astype(np.float64)
