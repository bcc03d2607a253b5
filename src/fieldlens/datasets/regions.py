"""The parts of a photo that were labelled, where that is not all of it."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldlens.core.boxes import area, as_boxes, centres, clip, has_centre_in, hull
from fieldlens.datasets.dataset import Dataset, Sample

log = logging.getLogger(__name__)

STRIP = "#strip"
"""Ends the name of a part of a training photo that is held out."""

_REGION_CLASS = re.compile(r"((labell?ed|annotated)[ _-])?region|roi|(已)?标注区域", re.IGNORECASE)
_FEWEST_IN_A_CORNER, _LARGEST_CORNER = 10, 0.35
"""The second is the share of the photo from its nearest corner to the farthest labels."""
_STRIP_SHARE, _FEWEST_FOR_A_STRIP, _MOST_IMAGES_FOR_A_STRIP = 0.2, 20, 3


def with_regions(dataset: Dataset) -> Dataset:
    """Boxes of a class such as `region` are no objects, but what was labelled in their photo."""
    is_region = np.array([bool(_REGION_CLASS.fullmatch(name)) for name in dataset.names], bool)
    if is_region.all() or not is_region.any():
        return dataset

    def divided(sample: Sample) -> Sample:
        marks = is_region[sample.objects.class_ids]
        if not marks.any():
            return sample
        objects, regions = sample.objects[~marks], sample.objects.xyxy[marks]
        sample = replace(sample, objects=objects, regions=regions)
        strays = objects.xyxy[~sample.is_labelled_at(objects.xyxy)]
        return replace(sample, regions=np.vstack([regions, strays]))

    samples = tuple(map(divided, dataset.samples))
    return replace(dataset, samples=samples).without_classes(np.flatnonzero(is_region).tolist())


def with_likely_regions(samples: Sequence[Sample]) -> list[Sample]:
    """Someone who marks a corner of each photo, and no region, has not called the rest empty."""
    labelled = [sample for sample in samples if len(sample.objects) and sample.split == "train"]
    if not labelled or not all(map(_is_labelled_in_a_corner, labelled)):
        return list(samples)
    log.warning(
        "only a corner of each photo has labels, so the rest is left out. If the rest is truly "
        "empty, draw a box of the class `region` around a whole photo"
    )
    return [
        replace(one, regions=hull(one.objects.xyxy)) if _is_labelled_in_a_corner(one) else one
        for one in samples
    ]


def _is_labelled_in_a_corner(sample: Sample) -> bool:
    """Objects also gather by themselves, but then the photographer puts them in the middle."""
    if sample.regions is not None or len(sample.objects) < _FEWEST_IN_A_CORNER:
        return False
    places = centres(sample.objects.xyxy) / sample.size
    reaches = np.minimum(places.max(axis=0), 1 - places.min(axis=0))
    return bool(reaches.prod() <= _LARGEST_CORNER)


def strip_held_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]] | None:
    """Training and validation samples, where a whole photo would be too much to hold out."""
    labelled = [sample for sample in samples if len(sample.objects)]
    total = sum(len(sample.objects) for sample in labelled)
    if len(labelled) > _MOST_IMAGES_FOR_A_STRIP or total < _FEWEST_FOR_A_STRIP:
        return None
    fullest = max(labelled, key=lambda sample: len(sample.objects))
    whole = as_boxes([0, 0, *fullest.size]) if fullest.regions is None else fullest.regions
    middles = centres(fullest.objects.xyxy)
    axis = int(np.ptp(middles, axis=0).argmax())
    places, count = np.sort(middles[:, axis]), round(_STRIP_SHARE * total)
    count = min(count, len(places) // 2)
    beyond = places[places > places[count - 1]]  # a row of plants may share one coordinate
    if not len(beyond):
        return None
    cut = (places[count - 1] + beyond[0]) / 2

    def part(start: float, end: float, name: str) -> Sample:
        window = [0.0, 0.0, *fullest.size]
        window[axis], window[axis + 2] = start, end
        regions = clip(whole, window)
        objects = fullest.objects[has_centre_in(fullest.objects.xyxy, window)]
        return replace(fullest, name=name, objects=objects, regions=regions[area(regions) > 0])

    strip, rest = part(0, cut, fullest.name + STRIP), part(cut, np.inf, fullest.name)
    train = [rest if sample is fullest else sample for sample in samples]
    learnt = {number for sample in train for number in sample.objects.class_ids.tolist()}
    if strip.objects.is_difficult.all() or not learnt >= set(strip.objects.class_ids.tolist()):
        return None
    return train, [strip]
