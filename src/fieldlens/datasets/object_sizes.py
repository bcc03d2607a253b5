"""The working scale, patch size and anchors, chosen from the sizes of the labelled objects."""

import math
from collections.abc import Sequence

import numpy as np

from fieldlens.core.arrays import Floats
from fieldlens.core.boxes import as_boxes, iou, sides
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.views import Sizes
from fieldlens.datasets.dataset import Sample

_SMALL_OBJECT = 36
"""The side that the smallest tenth of objects should have for the network."""
_TINY_OBJECT = 16
"""Images are enlarged only to bring those objects up to this."""
_MAX_ENLARGEMENT = 2
_MIN_LONG_SIDE = 192
_USUAL_PATCH, _MAX_PATCH = 256, 320
_ONE_HEAD_REACH = 128

_KMEANS_ROUNDS = 100


def choose_sizes(samples: Sequence[Sample], long_side: int | None = None) -> Sizes:
    """`long_side`, if given, is what every image is resized to."""
    labels = [sample.objects.without_crowds() for sample in samples]
    objects = Detections.join(labels)
    box_sides = sides(objects.xyxy)
    is_real = box_sides.min(axis=1) >= 1  # a stray click leaves a box of no size
    if not is_real.any():
        raise InputError("the training images have no labelled objects")
    box_sides, class_ids = box_sides[is_real], objects.class_ids[is_real]
    long_sides = np.array([max(sample.size) for sample in samples])
    usual = int(np.median(long_sides))

    to_usual = np.repeat(usual / long_sides, list(map(len, labels)))[is_real]
    in_frame = box_sides * to_usual[:, None]
    fills_frame = long_side is not None or _spread(in_frame) < 0.9 * _spread(box_sides)
    box_sides = in_frame if fills_frame else box_sides

    object_sizes = np.sqrt(box_sides.prod(axis=1))
    scale = long_side / usual if long_side else _scale_for(np.percentile(object_sizes, 10), usual)
    longest = scale * max(
        np.percentile(box_sides[class_ids == class_id].max(axis=1), 99)
        for class_id in np.unique(class_ids)
    )
    return Sizes(
        scale=scale,
        long_side=usual,
        long_side_range=(int(long_sides.min()), int(long_sides.max())),
        fills_frame=bool(fills_frame),
        object_size=float(scale * np.median(object_sizes)),
        reach=int(np.clip(math.ceil(longest / 32) * 32, 64, _MAX_PATCH)),
        zoom_out=float(max(2, 1.25 * longest / _MAX_PATCH)) if longest > _MAX_PATCH else 1.0,
        smallest=round(float(scale * np.percentile(box_sides.max(axis=1), 5)), 1),
    )


def choose_crop(sizes: Sizes) -> int:
    """Small patches give the most steps a second, but must hold whole objects and some context."""
    whole = whole_frame(sizes.scale * sizes.long_side)
    return max(min(_USUAL_PATCH, whole), sizes.reach) if sizes.adapts else whole


def whole_frame(long_side: float) -> int:
    """The side of the smallest input that holds an image."""
    return max(64, math.ceil(round(long_side) / 32) * 32)


def choose_head_levels(sizes: Sizes) -> int:
    """A second, coarser head helps large objects, and only slows the learning of small ones."""
    return 1 if sizes.reach <= _ONE_HEAD_REACH else 2


def choose_minutes(images: int) -> int:
    return min(max(3, round(images / 100)), 20)


def _scale_for(small_object: float, long_side: int) -> float:
    if small_object < _TINY_OBJECT:
        return float(min(_MAX_ENLARGEMENT, _TINY_OBJECT / small_object))
    scale = max(_SMALL_OBJECT / small_object, _MIN_LONG_SIDE / long_side)
    # Close to 1, resampling costs more time and sharpness than the fewer pixels save.
    return 1.0 if scale > 0.8 else round(scale * long_side / 32) * 32 / long_side


def _spread(box_sides: Floats) -> float:
    return float(np.log(box_sides.prod(axis=1)).std())


def fit_anchors(samples: Sequence[Sample], sizes: Sizes, count: int) -> tuple[float, ...]:
    """Width, height, width, ... in working pixels, smallest first: k-means with 1 - IoU."""
    scaled = (sides(s.objects.without_crowds().xyxy) * sizes.scale_for(s.size) for s in samples)
    shapes = np.concatenate(list(scaled)).clip(1)
    boxes = as_boxes(np.hstack([np.zeros_like(shapes), shapes]))
    by_area = boxes[np.argsort(shapes.prod(axis=1))]
    # Starting from quantiles needs no seed, so every run on the data has the same anchors.
    anchors = by_area[(np.arange(0.5, count) / count * len(boxes)).astype(int)]
    for _ in range(_KMEANS_ROUNDS):
        nearest, before = iou(boxes, anchors).argmax(axis=1), anchors.copy()
        for index in np.unique(nearest):
            anchors[index] = boxes[nearest == index].mean(axis=0)
        if np.array_equal(anchors, before):
            break
    fitted = sides(anchors)[np.argsort(sides(anchors).prod(axis=1))]
    return tuple(round(side, 1) for side in fitted.ravel().tolist())
