"""What one frame of a video tells the next: where the crops were, and which weed is which."""

import numpy as np

from fieldlens.core.arrays import Floats, Indices, Pixels
from fieldlens.core.detections import Detections
from fieldlens.core.images import size_of
from fieldlens.field.tracking.linking import Linker
from fieldlens.field.tracking.motion import CameraMotion
from fieldlens.field.weeds.memory import CropMemory
from fieldlens.field.weeds.weed_map import WeedMap


class Following:
    """Each method takes the frames in their order; `before` may run some frames ahead."""

    def __init__(self, remembers_crops: bool) -> None:
        self._motion, self._link = CameraMotion(), Linker(threshold=0.0)
        self._memory = CropMemory() if remembers_crops else None

    def before(self, image: Pixels, crops: Detections) -> tuple[Detections, Floats | None]:
        """The crops to spare, and the ground's motion since the last frame."""
        motion = self._motion(image)
        if self._memory:
            crops = self._memory.with_recent(crops, motion, size_of(image))
        return crops, motion

    def identify(self, weeds: WeedMap, motion: Floats | None) -> Indices:
        found = Detections(weeds.xyxy, np.ones(len(weeds), np.float32), np.zeros(len(weeds), int))
        return self._link(found, motion, size_of(weeds.mask))
