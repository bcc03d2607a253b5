"""Crops that a video showed a moment ago, so that one missed frame hoes none."""

import cv2
import numpy as np

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.boxes import area, clip, iou
from fieldlens.core.detections import Detections
from fieldlens.core.images import size_of

_FRAMES = 15
_SIDE = 192
_SEEN_AGAIN_IOU = 0.3


class CropMemory:
    """Carries boxes along with the ground, whose motion is taken as one shift of the frame."""

    def __init__(self) -> None:
        self._view: Floats | None = None
        self._crops, self._ages = Detections.empty(), np.zeros(0, int)

    def with_recent(self, image: Pixels, seen: Detections) -> Detections:
        """`seen`, followed by the earlier crops that it lacks."""
        size = size_of(image)
        step = max(1, max(size) // (2 * _SIDE))
        green = np.ascontiguousarray(image[::step, ::step, 1])
        view = cv2.resize(green, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
        before = self._crops
        if self._view is not None and len(before):
            window = cv2.createHanningWindow((_SIDE, _SIDE), cv2.CV_32F)
            shift, sureness = cv2.phaseCorrelate(self._view.copy(), view.copy(), window)
            if sureness > 0.05:
                before = before.with_boxes(
                    before.xyxy + np.tile(np.multiply(shift, size) / _SIDE, 2)
                )
        is_kept = (self._ages < _FRAMES) & (area(clip(before.xyxy, (0, 0, *size))) > 0)
        is_kept &= ~(iou(before.xyxy, seen.xyxy) > _SEEN_AGAIN_IOU).any(axis=1)
        self._view, self._crops = view, Detections.join([seen, before[is_kept]])
        self._ages = np.concatenate([np.zeros(len(seen), int), self._ages[is_kept] + 1])
        return self._crops.with_boxes(clip(self._crops.xyxy, (0, 0, *size)))
