"""An image with its objects."""

from typing import NamedTuple

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections


class Scene(NamedTuple):
    image: Pixels
    objects: Detections

    def showing(self, image: Pixels) -> "Scene":
        return self._replace(image=image)
