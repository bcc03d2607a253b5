"""Crops that a video showed a moment ago, so that one missed frame hoes none."""

import numpy as np

from fieldlens.core.arrays import Floats, Size
from fieldlens.core.boxes import area, clip, iou
from fieldlens.core.detections import Detections
from fieldlens.field.tracking.motion import moved_by

_FRAMES = 15
_SEEN_AGAIN_IOU = 0.3


class CropMemory:
    """Carries boxes along with the ground."""

    def __init__(self) -> None:
        self._crops, self._ages = Detections.empty(), np.zeros(0, int)

    def with_recent(self, seen: Detections, motion: Floats | None, size: Size) -> Detections:
        """`seen`, followed by the earlier crops that it lacks."""
        before = self._crops
        before = before if motion is None else before.with_boxes(moved_by(motion, before.xyxy))
        is_kept = (self._ages < _FRAMES) & (area(clip(before.xyxy, (0, 0, *size))) > 0)
        is_kept &= ~(iou(before.xyxy, seen.xyxy) > _SEEN_AGAIN_IOU).any(axis=1)
        self._crops = Detections.join([seen, before[is_kept]])
        self._ages = np.concatenate([np.zeros(len(seen), int), self._ages[is_kept] + 1])
        return self._crops.with_boxes(clip(self._crops.xyxy, (0, 0, *size)))
