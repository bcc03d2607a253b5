"""Describe the training objects for the model file."""

import numpy as np

from fieldlens.core.arrays import Floats
from fieldlens.core.boxes import rescale
from fieldlens.core.images import PhotoFile
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.datasets.training_data import TrainingData
from fieldlens.runtime.appearance import Appearance, training_features

_MOST_PHOTOS, _MOST_OBJECTS = 96, 288


def learn_appearance(data: TrainingData) -> Appearance | None:
    """From a few objects of evenly spaced photos, so that the time does not grow with the data."""
    labelled = [sample for sample in data.train if not sample.objects.is_difficult.all()]
    if not labelled:
        return None
    samples = [labelled[index] for index in _evenly(len(labelled), _MOST_PHOTOS)]

    def describe(turn: int) -> Floats:
        sample = samples[turn]
        boxes, size = (
            sample.objects.xyxy[~sample.objects.is_difficult],
            data.sizes.working_size(sample.size),
        )
        chosen = boxes[_evenly(len(boxes), _MOST_OBJECTS // len(samples))]
        image = PhotoFile(sample.path).pixels(size)
        return training_features(image, rescale(chosen, sample.size, size), turn)

    return Appearance.fit(list(map_ahead(describe, range(len(samples)), usable_cores())))


def _evenly(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()
