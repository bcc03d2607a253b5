"""What the earlier frames of a video tell the next: of the field, the crops and the weeds."""

from collections.abc import Callable

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Floats, Indices, Pixels, Size
from fieldlens.core.boxes import area, as_boxes, clip, iou
from fieldlens.core.detections import Detections
from fieldlens.core.images import size_of
from fieldlens.tracking.motion import moved_by
from fieldlens.tracking.tracks import TrackTable
from fieldlens.weed_maps.components import Components
from fieldlens.weed_maps.recognition import NO_CROP
from fieldlens.weed_maps.unknown import is_at_edge
from fieldlens.weed_maps.weed_map import UNKNOWN, WEED, Segmentation, WeedMap

_FAINT_FRAMES, _SURE_FRAMES = 15, 150
"""How long a crop is remembered. A frame whose motion is unknown counts as their ratio."""
_SEEN_AGAIN_IOU = 0.3
_LEAST_EVIDENCE, _ENOUGH_EVIDENCE, _MOST_EVIDENCE = -3, 3, 10
"""In frames that showed the crop, less those that did not."""
_FRAMES_BETWEEN_CHECKS = 5
_LONGEST_GAP, _UNKNOWN_STEP = 4.0, 0.08
"""In lengths of the frame; the second is assumed where the motion cannot be told."""
_CUT_LEVELS = 12
"""With no motion to explain it, such a change of mean colour is a cut to another scene."""
_WEED_SLACK = 0.012
"""A remembered weed's box may be off by this share of the frame's long side."""


class FieldMemory:
    """Whether the camera is still over the model's crop, through a gap in the row."""

    def __init__(self, is_fallible: bool) -> None:
        self._step = 1 if is_fallible else _MOST_EVIDENCE
        self._evidence, self._gap, self._frames = 0, 0.0, 0
        self._colour = np.zeros(3)

    def doubt(
        self, image: Pixels, has_crop: bool, motion: Floats | None, judge: Callable[[], str | None]
    ) -> str | None:
        """`judge` gives the doubt about this frame alone, and is spared where there is little."""
        self._advance(image, motion)
        is_due = self._evidence < _MOST_EVIDENCE or self._frames % _FRAMES_BETWEEN_CHECKS == 0
        if has_crop and not is_due:
            return None
        doubt = judge()
        if doubt is None:
            self._evidence, self._gap = min(self._evidence + self._step, _MOST_EVIDENCE), 0.0
            return None if self._evidence > 0 else NO_CROP
        if doubt != NO_CROP or self._evidence < _ENOUGH_EVIDENCE:
            self._evidence = max(self._evidence - 1, _LEAST_EVIDENCE)
        return None if self._evidence >= _ENOUGH_EVIDENCE else doubt

    def _advance(self, image: Pixels, motion: Floats | None) -> None:
        before, self._colour = self._colour, np.array(cv2.mean(image[::16, ::16])[:3])
        self._frames += 1
        if motion is None:
            is_cut = abs(self._colour - before).max() > _CUT_LEVELS
            self._gap += np.inf if is_cut else _UNKNOWN_STEP
        else:
            size = np.array(size_of(image))
            shift = motion[:2] @ [*size / 2, 1] - size / 2
            self._gap += float(abs(shift / size).max())
        if self._gap > _LONGEST_GAP:
            self._evidence = min(self._evidence, 0)


class CropMemory:
    """Carries boxes along with the ground, so that a crop which some frames miss stays spared."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._crops, self._frames_left = Detections.empty(), np.zeros(0, int)

    def with_recent(self, seen: Detections, motion: Floats | None, size: Size) -> Detections:
        """`seen`, followed by the earlier crops that it lacks."""
        before, frame = self._crops, (0, 0, *size)
        if motion is None:
            left = self._frames_left - _SURE_FRAMES // _FAINT_FRAMES
        else:
            before, left = before.with_boxes(moved_by(motion, before.xyxy)), self._frames_left - 1
        is_kept = (left >= 0) & (area(clip(before.xyxy, frame)) > 0)
        is_kept &= ~(iou(before.xyxy, seen.xyxy) > _SEEN_AGAIN_IOU).any(axis=1)
        lives = np.where(seen.scores >= self._threshold, _SURE_FRAMES, _FAINT_FRAMES)
        self._crops = Detections.join([seen, before[is_kept]])
        self._frames_left = np.concatenate([lives, left[is_kept]])
        return self._crops.with_boxes(clip(self._crops.xyxy, frame))


class WeedMemory:
    """Follows weeds by id, and knows one that was seen whole while it leaves the frame."""

    def __init__(self) -> None:
        self._tracks, self._whole = TrackTable(threshold=0.0), as_boxes([])

    def recall(self, segmentation: Segmentation, motion: Floats | None) -> None:
        """Turn what the frame cuts from unknown to weed, where it was a whole weed before."""
        mask, frame = segmentation.mask, (0, 0, *size_of(segmentation.mask))
        boxes = as_boxes([]) if motion is None else moved_by(motion, self._whole)
        slack = round(_WEED_SLACK * max(mask.shape))
        is_leaving = is_at_edge(boxes, mask, 2 * slack) & (area(clip(boxes, frame)) > 0)
        leaving = boxes[is_leaving]
        windows = clip(leaving + as_boxes([-slack, -slack, slack, slack]), frame)
        is_there = [
            not segmentation.doubt and _reclaim(mask, segmentation.crops.xyxy, window)
            for window in windows.round().astype(int)
        ]
        self._whole = np.vstack([leaving[np.array(is_there, bool)], segmentation.whole_weeds])

    def identify(self, weeds: WeedMap, motion: Floats | None) -> Indices:
        found = Detections(weeds.xyxy, np.ones(len(weeds), np.float32), np.zeros(len(weeds), int))
        return self._tracks(found, motion, size_of(weeds.mask))


def _reclaim(mask: Pixels, crops: Boxes, window: Indices) -> bool:
    """Call weed what is unknown, wholly in `window` and in no crop's box. Whether any was."""
    x1, y1, x2, y2 = window
    part = mask[y1:y2, x1:x2]
    if not (part == UNKNOWN).any():
        return False
    components = Components((part == UNKNOWN).view(np.uint8))
    boxes = components.boxes + as_boxes([x1, y1, x1, y1])
    runs_on = (boxes == window) & (window != (0, 0, *size_of(mask)))
    is_weed = ~runs_on.any(axis=1) & ~(iou(boxes, crops) > 0).any(axis=1)
    components.fill(part, is_weed, WEED)
    return bool(is_weed[1:].any())
