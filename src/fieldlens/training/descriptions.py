"""What a model remembers of its training photos, to tell others from them."""

from collections.abc import Sequence

import numpy as np

from fieldlens.core.arrays import Floats
from fieldlens.core.boxes import rescale
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.views import Sizes
from fieldlens.datasets import Sample
from fieldlens.runtime.appearance import Appearance, training_features
from fieldlens.runtime.familiarity import fit_scenes, training_scenes

_MOST_PHOTOS, _MOST_OBJECTS = 96, 288


def describe_photos(
    train: Sequence[Sample], sizes: Sizes
) -> tuple[Appearance | None, Appearance | None]:
    """Of the objects and of the scenes. From a few, so that time does not grow with the data."""
    labelled = [sample for sample in train if not sample.objects.is_difficult.all()]
    samples = [labelled[index] for index in evenly(len(labelled), _MOST_PHOTOS)]

    def describe(turn: int) -> tuple[Floats, Floats] | None:
        sample = samples[turn]
        boxes = sample.objects.xyxy[~sample.objects.is_difficult]
        size = sizes.working_size(sample.size)
        chosen = boxes[evenly(len(boxes), _MOST_OBJECTS // len(samples))]
        try:
            photo = PhotoFile(sample.path)
            image = photo.pixels(size)
        except InputError:  # training names the file when it meets it
            return None
        objects = training_features(image, rescale(chosen, sample.size, size), turn)
        return objects, training_scenes(photo, sizes, turn)

    described = list(filter(None, map_ahead(describe, range(len(samples)), usable_cores())))
    if not described:
        return None, None
    objects, scenes = zip(*described, strict=True)
    return Appearance.fit(objects), fit_scenes(scenes)


def evenly(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()
