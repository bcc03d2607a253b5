"""COCO's average precision, with no cap on the boxes in an image."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from fieldlens.core.arrays import Boxes, Floats, Indices, Size
from fieldlens.core.boxes import sides
from fieldlens.core.detections import Detections
from fieldlens.datasets import Sample

RECALL_LEVELS = np.linspace(0, 1, 101)

Measure = Callable[[Boxes, Size], Floats]
"""The size of each box in an image of a given size."""


def precision_tables(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    class_count: int,
    measure: Measure,
    ranges: Sequence[tuple[float, float]],
) -> Floats:
    """Interpolated precision `[range, class, IoU level, recall level]`; NaN with no objects."""
    truths: list[dict[str, Any]] = []
    guesses: list[dict[str, Any]] = []
    ids = count(1)

    def records(image: int, boxes: Boxes, class_ids: Indices, *extra: Floats) -> list[Any]:
        rectangles = np.hstack([boxes[:, :2], sides(boxes.astype(float))])
        rows = zip(*(column.tolist() for column in (rectangles, class_ids, *extra)), strict=True)
        return [
            {"id": next(ids), "image_id": image, "iscrowd": 0}
            | dict(zip(("bbox", "category_id", "area", "score"), row, strict=False))
            for row in rows
        ]

    for image, (sample, seen) in enumerate(zip(samples, found, strict=True)):
        first = len(truths)
        # A size outside every range is how COCO ignores an object without making it a crowd.
        sizes = np.where(sample.difficult, -1, measure(sample.boxes, sample.size))
        truths += records(image, sample.boxes, sample.class_ids, sizes)
        for index in sample.crowds:
            truths[first + index]["iscrowd"] = 1
        sizes = measure(seen.xyxy, sample.size)
        guesses += records(image, seen.xyxy, seen.class_ids, sizes, seen.scores)

    common = {
        "images": [{"id": image} for image in range(len(samples))],
        "categories": [{"id": class_id} for class_id in range(class_count)],
    }
    truth, guess = (COCO(common | {"annotations": rows}) for rows in (truths, guesses))
    evaluator = COCOeval_faster(truth, guess, "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [max(1, *map(len, found))]
    evaluator.params.areaRng = [list(bounds) for bounds in ranges]
    evaluator.params.areaRngLbl = [str(bounds) for bounds in ranges]
    evaluator.evaluate()
    evaluator.accumulate()
    table = evaluator.eval["precision"][..., 0].transpose(3, 2, 0, 1)
    return np.where(table < 0, np.nan, table)
