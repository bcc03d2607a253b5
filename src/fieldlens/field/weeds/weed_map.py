"""One image's weeds, and what a machine needs to know of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from fieldlens.core.arrays import Boxes, Flags, Floats, Indices, Pixels
from fieldlens.core.boxes import area
from fieldlens.core.detections import Detections
from fieldlens.field.weeds.pieces import Pieces

SOIL, WEED, CROP = range(3)


class SprayGrid(NamedTuple):
    """Each is `[rows, nozzles]`, from the top left."""

    weed_share: Floats
    has_crop: Flags
    spray: Flags


@dataclass(frozen=True, eq=False)
class WeedMap:
    """Parallel arrays with a row for each weed, in the pixels of the upright, full-size image."""

    mask: Pixels
    """`uint8[H, W]` of `SOIL`, `WEED` and `CROP`."""
    crops: Detections
    xyxy: Boxes
    centroids: Floats
    areas: Indices
    targets: Indices
    """The x and y of the pixel deepest inside each weed, where a centroid may be on bare soil."""
    ids: Indices | None = None
    """In a video, a weed keeps its id from frame to frame."""

    def __len__(self) -> int:
        return len(self.areas)

    @property
    def weed_cover(self) -> float:
        return float(self.areas.sum()) / self.mask.size

    @property
    def crop_cover(self) -> float:
        return np.count_nonzero(self.mask == CROP) / self.mask.size

    @cached_property
    def crop_distances(self) -> Floats:
        """From each target to the nearest crop pixel; infinite where there is no crop.

        A crop with no green in its box, such as a red lettuce, counts as that whole box.
        """
        is_crop = (self.mask == CROP).view(np.uint8)
        outlines, _ = cv2.findContours(is_crop, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        rim = np.vstack([np.zeros((0, 1, 2)), *outlines])[:, 0].astype(np.float32)
        nearest, points = np.full(len(self), np.inf), self.targets.astype(np.float32)
        if len(rim) and len(self):
            nearest = cv2.batchDistance(points, rim, cv2.CV_32F, normType=cv2.NORM_L2, K=1)[0][:, 0]
        for x1, y1, x2, y2 in self.crops.xyxy.clip(0).round().astype(int).tolist():
            if not is_crop[y1:y2, x1:x2].any():
                gaps = np.maximum(0, np.maximum((x1, y1) - points, points - (x2 - 1, y2 - 1)))
                nearest = np.minimum(nearest, np.hypot(*gaps.T))
        return nearest

    def spray_grid(self, nozzles: int, rows: int) -> SprayGrid:
        """A cell is sprayed if it has weed, but no crop pixel and no part of a crop's box."""
        height, width = self.mask.shape
        xs, ys = (
            np.linspace(0, side, n + 1).round().astype(int)
            for side, n in ((width, nozzles), (height, rows))
        )

        def count(kind: int) -> Indices:
            sums = cv2.integral((self.mask == kind).view(np.uint8))[np.ix_(ys, xs)]
            return np.diff(np.diff(sums, axis=0), axis=1)

        weed, has_crop = count(WEED), count(CROP) > 0
        for x1, y1, x2, y2 in self.crops.xyxy[area(self.crops.xyxy) > 0]:
            has_crop |= np.outer((ys[:-1] < y2) & (ys[1:] > y1), (xs[:-1] < x2) & (xs[1:] > x1))
        cells = np.maximum(1, np.outer(np.diff(ys), np.diff(xs)))
        return SprayGrid(weed / cells, has_crop, (weed > 0) & ~has_crop)


def find_weeds(vegetation: Pixels, spared: Pixels, crops: Detections, min_area: float) -> WeedMap:
    """Each piece of the vegetation that is not spared is a weed, unless it is a speck."""
    crop, weed = vegetation & spared, vegetation & (1 - spared)
    pieces = Pieces(weed)
    is_weed, centroids = pieces.areas >= max(1, min_area), pieces.centroids
    pieces.fill(weed, ~is_weed, 0)

    # A weed that the frame cuts is deepest inside the frame, where the tool can reach it.
    framed = cv2.copyMakeBorder(weed, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    depth = cv2.distanceTransform(framed, cv2.DIST_L1, 3, dstType=cv2.CV_8U)[1:-1, 1:-1]
    is_peak = (depth == cv2.dilate(depth, np.ones((3, 3), np.uint8))) & weed.view(bool)
    ys, xs = np.divmod(np.flatnonzero(is_peak), weed.shape[1])
    owners = pieces.labels[ys, xs]
    off_centre = np.hypot(xs - centroids[owners, 0], ys - centroids[owners, 1])
    order = np.lexsort((off_centre, -depth[ys, xs].astype(int), owners))
    targets = np.c_[xs, ys][order[np.diff(owners[order], prepend=0) > 0]]
    boxes, areas = pieces.boxes[is_weed], pieces.areas[is_weed]
    return WeedMap(weed + CROP * crop, crops, boxes, centroids[is_weed], areas, targets)
