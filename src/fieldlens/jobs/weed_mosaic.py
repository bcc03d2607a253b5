"""Every weed of a mosaic once, with its place on the ground."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fieldlens.core.arrays import Pixels
from fieldlens.core.boxes import as_boxes, has_centre_in, sides
from fieldlens.core.views import Window
from fieldlens.jobs.survey import Survey
from fieldlens.jobs.weed_tables import Row, cover_of, weed_rows
from fieldlens.maps.density import add_block
from fieldlens.maps.geojson import geojson_points
from fieldlens.maps.mosaic import Patch
from fieldlens.weed_maps.components import Components
from fieldlens.weed_maps.mapper import WeedMapper
from fieldlens.weed_maps.weed_map import CROP, UNKNOWN, WEED, Segmentation, WeedMap, find_weeds

_SPECK_PIXELS = 25
"""A share of the image, as for photos, would depend on how the mosaic is cut."""


class MosaicWeeds:
    """Iterate for the rows of `weeds.csv`. By the end, the maps and the totals are complete."""

    def __init__(self, survey: Survey, mapper: WeedMapper, mm_per_px: float | None) -> None:
        self._survey, self._mapper = survey, mapper
        self._mm_per_px = mm_per_px
        self._weeds = self._crops = 0
        self._pixels = np.zeros(3)
        """Of weed, crop and unknown."""
        self._reasons: Counter[str | None] = Counter()
        """Each with the pixels that it left unknown."""

    def __iter__(self) -> Iterator[Row]:
        survey = self._survey
        mosaic, cells = survey.mosaic, survey.cells
        with geojson_points(survey.points_file) as add_point:
            for _, done in survey.map(self._map):
                rows, aims, block, crops, pixels, reason = done
                add_block(cells.sums[0], block)
                self._weeds, self._crops = self._weeds + len(rows), self._crops + crops
                self._pixels += pixels
                self._reasons[reason] += pixels[-1]
                aims = np.reshape(aims, (-1, 3))
                positions = mosaic.positions(aims[:, :2] + 0.5).tolist()
                for position, area in zip(positions, aims[:, 2].tolist(), strict=True):
                    add_point(position, {"area_m2": round(area * mosaic.pixel_area, 6)})
                yield from rows
        cells.write(survey.raster_file, cells.sums / np.maximum(cells.valid_pixels, 1), "share")

    def cover(self) -> dict[str, Any]:
        """Its row of `cover.csv`, with the reason that left the most unknown."""
        shares = self._pixels / max(1.0, float(self._survey.cells.valid_pixels.sum()))
        reason = self._reasons.most_common(1)[0][0] if self._pixels[-1] else None
        return cover_of(self._weeds, self._crops, shares.tolist(), reason)

    def _map(self, patch: Patch, core: Window) -> list[Any]:
        mapper, found = self._mapper, self._survey.detect(patch)
        judged, beyond = mapper.judge(patch.image, found, self._survey.scale), _beyond(patch)
        whole = find_weeds(mapper.segment(patch.image, judged, _SPECK_PIXELS, beyond))
        whole.mask[patch.is_valid == 0] = 0
        own, origin = _own_weeds(whole, patch, self._survey.margin), patch.origin
        in_core = patch.in_core(whole.mask)
        return [
            weed_rows(own, self._mm_per_px, origin),
            np.c_[own.targets + origin, own.areas].tolist(),
            self._survey.cells.count_in((in_core == WEED).view(np.uint8), core),
            int(has_centre_in(whole.crops.xyxy, patch.core).sum()),
            [int(np.count_nonzero(in_core == kind)) for kind in (WEED, CROP, UNKNOWN)],
            whole.unknown_reason,
        ]


def _beyond(patch: Patch) -> Pixels:
    """Where the mosaic has no data, and its outermost pixels: there a patch has no margin."""
    beyond = (patch.is_valid == 0).view(np.uint8)
    (left, top, right, bottom), (height, width) = patch.core, beyond.shape
    beyond[:, 0] |= left == 0
    beyond[0] |= top == 0
    beyond[:, -1] |= right == width
    beyond[-1] |= bottom == height
    return beyond


def _own_weeds(whole: WeedMap, patch: Patch, margin: int) -> WeedMap:
    """A weed that every patch near it sees whole belongs to one. Mats are cut at the seams."""
    weed = (whole.mask == WEED).view(np.uint8)
    components, own = Components(weed), np.zeros_like(weed)
    boxes = components.boxes
    is_small, is_here = sides(boxes).max(axis=1) <= margin, has_centre_in(boxes, patch.core)
    patch.in_core(own)[:] = patch.in_core(weed)
    components.fill(own, is_small & is_here, 1)
    components.fill(own, is_small & ~is_here, 0)
    found = find_weeds(Segmentation(own, whole.crops, 1, as_boxes([])))
    return replace(found, mask=whole.mask)
