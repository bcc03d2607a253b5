"""An image with its objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldlens.core.arrays import Boxes, Indices, Pixels


class Scene(NamedTuple):
    image: Pixels
    boxes: Boxes
    class_ids: Indices

    def showing(self, image: Pixels) -> "Scene":
        return self._replace(image=image)


def with_objects_of(scenes: Sequence[Scene], image: Pixels) -> Scene:
    boxes = np.concatenate([scene.boxes for scene in scenes])
    return Scene(image, boxes, np.concatenate([scene.class_ids for scene in scenes]))
