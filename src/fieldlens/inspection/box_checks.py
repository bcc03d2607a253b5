"""Boxes that are probably wrong: by their shape, as duplicates, or by a model's detections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldlens.core.arrays import Boxes
from fieldlens.core.boxes import iou, share_inside, sides
from fieldlens.core.detections import Detections
from fieldlens.datasets import Sample
from fieldlens.datasets.problems import Problem

_SAME_IOU = 0.95
_THINNEST, _LONGEST = 2, 20
_AT_ONCE = 256

_TOUCHING, _FITTING = 0.2, 0.5
_WEAK_SHARE = 0.2
"""Below this share of the threshold, a detection does not vouch for a label."""
_UNSEEN_WEIGHT = 0.25
"""A model misses hard objects more often than people draw boxes around nothing."""


def doubtful_boxes(sample: Sample, names: Sequence[str]) -> Iterator[Problem]:
    boxes, class_ids = sample.objects.xyxy, sample.objects.class_ids

    def box(index: int) -> str:
        return f"box {index + 1} ({names[class_ids[index]]})"

    extents = sides(boxes)
    short, long = extents.min(axis=1), extents.max(axis=1)
    for index in np.flatnonzero((short < _THINNEST) | (long > _LONGEST * short)).tolist():
        width, height = extents[index]
        yield Problem("sliver", str(sample.path), f"{box(index)} is {width:.1f} by {height:.1f} px")

    # Duplicates start at nearly the same x, so a dense image needs no table of all against all.
    order = np.argsort(boxes[:, 0], kind="stable")
    originals = {}
    for start in range(0, len(order), _AT_ONCE):
        near = order[start : start + 2 * _AT_ONCE]
        is_same = np.triu(iou(boxes[near[:_AT_ONCE]], boxes[near]) > _SAME_IOU, 1)
        for pair in near[np.argwhere(is_same)].tolist():
            originals[max(pair)] = min(pair)
    for index, original in sorted(originals.items()):
        yield Problem("duplicate box", str(sample.path), f"{box(index)} repeats {box(original)}")


@dataclass(frozen=True)
class Suspect:
    sample: Sample
    unlabelled: Detections
    """Confident detections where there is no label."""
    mislabelled: Detections
    """Those on a label of another class, or one that fits badly."""
    unseen: Boxes
    """Labels where the model finds nothing, however faint."""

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
    truth = sample.objects
    weak = found[found.scores >= _WEAK_SHARE * threshold]
    is_seen = (iou(truth.xyxy, weak.xyxy) > _TOUCHING).any(axis=1)
    is_sliver = sides(truth.xyxy).min(axis=1) < _THINNEST
    unseen = truth.xyxy[~(is_seen | is_sliver | truth.is_difficult)]

    sure = found[found.scores >= threshold]
    overlaps, is_same_class = iou(sure.xyxy, truth.xyxy), sure.class_ids[:, None] == truth.class_ids
    is_right = ((overlaps >= _FITTING) & is_same_class).any(axis=1)
    is_right |= (share_inside(sure.xyxy, truth.xyxy[truth.is_crowd]) >= _FITTING).any(axis=1)
    is_touching = (overlaps > _TOUCHING).any(axis=1)
    return Suspect(sample, sure[~is_touching & ~is_right], sure[is_touching & ~is_right], unseen)
