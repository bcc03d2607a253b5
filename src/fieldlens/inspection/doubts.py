"""Boxes that were probably not meant."""

from collections.abc import Iterator, Sequence

import numpy as np

from fieldlens.core.boxes import iou, sides
from fieldlens.datasets import Sample
from fieldlens.datasets.problems import Problem

_SAME_IOU = 0.95
THINNEST, _LONGEST = 2, 20
_AT_ONCE = 256


def doubtful_boxes(sample: Sample, names: Sequence[str]) -> Iterator[Problem]:
    def problem(kind: str, index: int, detail: str) -> Problem:
        name = names[sample.objects.class_ids[index]]
        return Problem(kind, str(sample.path), f"box {index + 1} ({name}) {detail}")

    extents = sides(sample.objects.xyxy)
    short, long = extents.min(axis=1), extents.max(axis=1)
    for index in np.flatnonzero((short < THINNEST) | (long > _LONGEST * short)).tolist():
        width, height = extents[index]
        yield problem(
            "sliver",
            index,
            f"is {width:.1f} by {height:.1f} px",
        )

    # Twins start at nearly the same x, so a dense image needs no table of all against all.
    order = np.argsort(sample.objects.xyxy[:, 0], kind="stable")
    twins = {}
    for start in range(0, len(order), _AT_ONCE):
        near = order[start : start + 2 * _AT_ONCE]
        is_same = np.triu(
            iou(sample.objects.xyxy[near[:_AT_ONCE]], sample.objects.xyxy[near]) > _SAME_IOU, 1
        )
        for pair in near[np.argwhere(is_same)].tolist():
            twins[max(pair)] = min(pair)
    for index, twin in sorted(twins.items()):
        yield problem(
            "duplicate box",
            index,
            f"repeats box {twin + 1} ({names[sample.objects.class_ids[twin]]})",
        )
