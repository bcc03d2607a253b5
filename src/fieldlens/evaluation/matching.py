"""Which detections are right at IoU 0.5, and which objects were missed."""

from dataclasses import dataclass

import numpy as np

from fieldlens.core.arrays import Flags, Floats, Indices
from fieldlens.core.boxes import iou, share_inside
from fieldlens.core.detections import Detections
from fieldlens.datasets import Sample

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
    def is_right(self) -> Flags:
        return self.objects != UNMATCHED

    @property
    def is_missed(self) -> Flags:
        missed = ~self.sample.difficult
        missed[self.objects[self.is_right]] = False
        return missed

    def above(self, threshold: float) -> "Outcome":
        confident = self.found.scores >= threshold
        return Outcome(self.sample, self.found[confident], self.objects[confident])

    def confusions(self, background: int) -> tuple[Indices, Indices]:
        """The true and the predicted class of every object and detection."""
        truth, missed = self.sample.class_ids, self.is_missed
        objects = self.objects.copy()
        overlaps = iou(self.found.xyxy[~self.is_right], self.sample.boxes) * missed
        objects[~self.is_right] = _assign(overlaps, self.sample.difficult)
        missed[objects[objects != UNMATCHED]] = False
        true_classes = np.concatenate([np.append(truth, background)[objects], truth[missed]])
        return true_classes, np.append(self.found.class_ids, np.full(missed.sum(), background))


def match(sample: Sample, found: Detections) -> Outcome:
    found = found.best_first()
    overlaps = iou(found.xyxy, sample.boxes) * (found.class_ids[:, None] == sample.class_ids)
    objects = _assign(overlaps * ~sample.is_crowd, sample.difficult)
    counted = ~np.append(sample.difficult, False)[objects]
    for index in sample.crowds:  # a crowd excuses any number of detections of its class
        is_within = share_inside(found.xyxy, sample.boxes[[index]])[:, 0] >= MATCH_IOU
        counted &= (
            (objects != UNMATCHED) | ~is_within | (found.class_ids != sample.class_ids[index])
        )
    return Outcome(sample, found[counted], objects[counted])


def _assign(overlaps: Floats, difficult: Flags) -> Indices:
    """Give each row in turn its best free column, a difficult one only as a last resort."""
    preference = np.where(overlaps >= MATCH_IOU, overlaps + ~difficult, 0)
    columns = np.full(len(overlaps), UNMATCHED)
    is_free = np.ones(len(difficult), bool)
    for row in np.flatnonzero(preference.any(axis=1)):
        options = preference[row] * is_free
        if options.any():
            columns[row] = options.argmax()
            is_free[columns[row]] = False
    return columns
