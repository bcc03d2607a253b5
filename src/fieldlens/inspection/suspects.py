"""Images whose labels a model disagrees with most."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldlens.core.arrays import Boxes
from fieldlens.core.boxes import iou, share_inside, sides
from fieldlens.core.detections import Detections
from fieldlens.datasets import Sample
from fieldlens.inspection.doubts import THINNEST

_TOUCHING, _FITTING = 0.2, 0.5
_GLIMPSE_SHARE = 0.2
"""Below this share of the threshold, a detection does not vouch for a label."""
_UNSEEN_WEIGHT = 0.25
"""A model misses hard objects more often than people draw boxes around nothing."""


@dataclass(frozen=True)
class Suspect:
    sample: Sample
    unlabelled: Detections
    """Confident detections where there is no label."""
    mislabelled: Detections
    """Those on a label of another class, or one that fits badly."""
    unseen: Boxes
    """Labels where the model has no glimpse of anything."""

    @property
    def suspicion(self) -> float:
        sure = np.concatenate([self.unlabelled.scores, self.mislabelled.scores]) ** 2
        return float(sure.sum()) + _UNSEEN_WEIGHT * len(self.unseen)

    @property
    def disputed(self) -> dict[str, Boxes]:
        found = {"missing": self.unlabelled.xyxy, "wrong": self.mislabelled.xyxy}
        return found | {"unseen": self.unseen}

    @property
    def reason(self) -> str:
        return ", ".join(f"{len(some)} {word}" for word, some in self.disputed.items() if len(some))

    def as_json(self) -> dict[str, Any]:
        boxes = {word: some.astype(float).round(1).tolist() for word, some in self.disputed.items()}
        return {"image": self.sample.name, "suspicion": round(self.suspicion, 3), **boxes}


def suspect(sample: Sample, found: Detections, threshold: float) -> Suspect:
    """`found` must have the sample's class numbers, and reach down to low scores."""
    glimpses = found[found.scores >= _GLIMPSE_SHARE * threshold]
    is_seen = (iou(sample.objects.xyxy, glimpses.xyxy) > _TOUCHING).any(axis=1)
    sure = found[found.scores >= threshold]
    overlaps = iou(sure.xyxy, sample.objects.xyxy)
    is_right = ((overlaps >= _FITTING) & (sure.class_ids[:, None] == sample.objects.class_ids)).any(
        axis=1
    )
    is_right |= (
        share_inside(sure.xyxy, sample.objects.xyxy[sample.objects.is_crowd]) >= _FITTING
    ).any(axis=1)
    is_touching = (overlaps > _TOUCHING).any(axis=1)
    unseen = sample.objects.xyxy[
        ~is_seen
        & ~sample.objects.is_difficult
        & (sides(sample.objects.xyxy).min(axis=1) >= THINNEST)
    ]
    return Suspect(sample, sure[~is_touching & ~is_right], sure[is_touching & ~is_right], unseen)
