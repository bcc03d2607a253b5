"""Anchors fitted to a data set's boxes."""

from collections.abc import Sequence

import numpy as np

from fieldlens.core.boxes import as_boxes, iou, sides
from fieldlens.core.views import Sizes
from fieldlens.datasets.dataset import Sample

_ROUNDS = 100


def fit_anchors(samples: Sequence[Sample], sizes: Sizes, count: int) -> tuple[float, ...]:
    """Width, height, width, ... in working pixels, smallest first: k-means with 1 - IoU."""
    samples = [sample.without_crowds() for sample in samples]
    shapes = np.concatenate(
        [sides(s.objects.xyxy) * sizes.scale_for(s.size) for s in samples]
    ).clip(1)
    boxes = as_boxes(np.hstack([0 * shapes, shapes]))
    by_area = boxes[np.argsort(shapes.prod(axis=1))]
    # Starting from quantiles needs no seed, so every run on the data has the same anchors.
    anchors = by_area[(np.arange(0.5, count) / count * len(boxes)).astype(int)]
    for _ in range(_ROUNDS):
        nearest, before = iou(boxes, anchors).argmax(axis=1), anchors.copy()
        for index in np.unique(nearest):
            anchors[index] = boxes[nearest == index].mean(axis=0)
        if np.array_equal(anchors, before):
            break
    fitted = sides(anchors)[np.argsort(sides(anchors).prod(axis=1))]
    return tuple(round(side, 1) for side in fitted.ravel().tolist())
