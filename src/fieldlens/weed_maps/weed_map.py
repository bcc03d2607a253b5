"""One image's weeds, and what a machine needs to know of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Pixels
from fieldlens.core.boxes import area, as_boxes
from fieldlens.core.detections import Detections
from fieldlens.weed_maps.components import Components
from fieldlens.weed_maps.recognition import MAY_BE_CROP

SOIL, WEED, CROP, UNKNOWN = range(4)

_PAIRS_A_PIXEL = 8
"""Past so many pairs of a target and an outline's pixel, a distance transform is quicker."""


class SprayGrid(NamedTuple):
    """Each is `[rows, nozzles]`, from the top left."""

    weed_share: Floats
    has_crop: Flags
    spray: Flags
    has_unknown: Flags


@dataclass(frozen=True, eq=False)
class WeedMap:
    """Parallel arrays with a row for each weed, in the pixels of the upright, full-size image."""

    mask: Pixels
    """`uint8[H, W]` of `SOIL`, `WEED`, `CROP` and `UNKNOWN`, which is never to be sprayed."""
    crops: Detections
    xyxy: Boxes
    centroids: Floats
    areas: Indices
    targets: Indices
    """The x and y of the pixel deepest inside each weed, where a centroid may be on bare soil."""
    ids: Indices | None = None
    """In a video, a weed keeps its id from frame to frame."""
    unknown_reason: str | None = None
    """Why the whole image was not weeded, or else why some of it is unknown."""

    def __len__(self) -> int:
        return len(self.areas)

    @property
    def weed_cover(self) -> float:
        return float(self.areas.sum()) / self.mask.size

    @property
    def crop_cover(self) -> float:
        return np.count_nonzero(self.mask == CROP) / self.mask.size

    @property
    def unknown_cover(self) -> float:
        return np.count_nonzero(self.mask == UNKNOWN) / self.mask.size

    @cached_property
    def crop_distances(self) -> Floats:
        """From each target to the nearest pixel that is crop or unknown; infinite if none is.

        A crop with no green in its box, such as a red lettuce, counts as that whole box.
        """
        if not len(self):
            return np.zeros(0)
        is_crop, points = (self.mask >= CROP).view(np.uint8), self.targets.astype(np.float32)
        nearest = _distances_to(is_crop, self.targets)
        for x1, y1, x2, y2 in self.crops.xyxy.clip(0).round().astype(int).tolist():
            if not is_crop[y1:y2, x1:x2].any():
                gaps = np.maximum(0, np.maximum((x1, y1) - points, points - (x2 - 1, y2 - 1)))
                nearest = np.minimum(nearest, np.hypot(*gaps.T))
        return nearest

    def spray_grid(self, nozzles: int, rows: int) -> SprayGrid:
        """A cell is sprayed if it has weed, nothing unknown, and no part of a crop or its box."""
        height, width = self.mask.shape
        xs, ys = (
            np.linspace(0, side, n + 1).round().astype(int)
            for side, n in ((width, nozzles), (height, rows))
        )

        def count(kind: int) -> Indices:
            sums = cv2.integral((self.mask == kind).view(np.uint8))[np.ix_(ys, xs)]
            return np.diff(np.diff(sums, axis=0), axis=1)

        weed, has_crop, has_unknown = count(WEED), count(CROP) > 0, count(UNKNOWN) > 0
        for x1, y1, x2, y2 in self.crops.xyxy[area(self.crops.xyxy) > 0]:
            has_crop |= np.outer((ys[:-1] < y2) & (ys[1:] > y1), (xs[:-1] < x2) & (xs[1:] > x1))
        cells = np.maximum(1, np.outer(np.diff(ys), np.diff(xs)))
        return SprayGrid(weed / cells, has_crop, (weed > 0) & ~has_crop & ~has_unknown, has_unknown)


class Segmentation(NamedTuple):
    """A weed map whose weeds are not yet measured. Its mask is handed on, not copied."""

    mask: Pixels
    crops: Detections
    min_area: float
    whole_weeds: Boxes
    """Of those that nothing cuts."""
    doubt: str | None = None
    """Why none of the vegetation can be called weed, if that is so."""


def find_weeds(segmentation: Segmentation) -> WeedMap:
    """Each component of the mask's weed is one, unless it is a speck."""
    mask, crops, min_area = segmentation[:3]
    weed = (mask == WEED).view(np.uint8)
    # Only the part that has weeds is worked on, which is often little.
    left, top, width, height = cv2.boundingRect(weed)
    part = np.s_[top : top + max(1, height), left : left + max(1, width)]
    components = Components(weed[part])
    is_weed = components.areas >= max(1, min_area)
    components.fill(mask[part], ~is_weed, SOIL)

    # A weed that the frame cuts is deepest inside the frame, where the tool can reach it.
    framed = cv2.copyMakeBorder(weed[part], 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    depth = cv2.distanceTransform(framed, cv2.DIST_L1, 3, dstType=cv2.CV_8U)[1:-1, 1:-1]
    targets = components.peaks(np.ascontiguousarray(depth))[is_weed] + (left, top)
    boxes = components.boxes[is_weed] + as_boxes([left, top] * 2)
    centroids, areas = components.centroids[is_weed] + (left, top), components.areas[is_weed]
    reason = segmentation.doubt or (MAY_BE_CROP if (mask == UNKNOWN).any() else None)
    return WeedMap(mask, crops, boxes, centroids, areas, targets, unknown_reason=reason)


def _distances_to(mask: Pixels, points: Indices) -> Floats:
    outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    if not outlines:
        return np.full(len(points), np.inf)
    rim = np.vstack(outlines)[:, 0].astype(np.float32)
    if len(points) * len(rim) > _PAIRS_A_PIXEL * mask.size:
        distances = cv2.distanceTransform(1 - mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return distances[points[:, 1], points[:, 0]].astype(float)
    nearest = cv2.batchDistance(
        points.astype(np.float32), rim, cv2.CV_32F, None, None, cv2.NORM_L2, 1
    )
    return nearest[0][:, 0].astype(float)
