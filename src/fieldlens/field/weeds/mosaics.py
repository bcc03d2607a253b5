"""Every weed of a mosaic once, with its place on the ground."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fieldlens.core.boxes import as_boxes, has_centre_in, sides
from fieldlens.core.journal import Journal
from fieldlens.core.plan import Window
from fieldlens.field.maps.density import add_block
from fieldlens.field.maps.geojson import geojson_points
from fieldlens.field.maps.mosaic import Patch
from fieldlens.field.maps.survey import Survey
from fieldlens.field.weeds.mapper import WeedMapper
from fieldlens.field.weeds.pieces import Pieces
from fieldlens.field.weeds.records import Row, weed_rows
from fieldlens.field.weeds.weed_map import CROP, WEED, WeedMap, find_weeds

_SPECK_PIXELS = 25
"""A share of the image, as for photos, would depend on how the mosaic is cut."""


class MosaicWeeds:
    """Iterate for the rows of `weeds.csv`. By the end, the maps and the totals are complete."""

    def __init__(
        self, survey: Survey, mapper: WeedMapper, journal: Journal, mm_per_px: float | None
    ) -> None:
        self._survey, self._mapper, self._journal = survey, mapper, journal
        self._mm_per_px = mm_per_px
        self.weeds = self.crops = 0
        self.weed_cover = self.crop_cover = 0.0

    def __iter__(self) -> Iterator[Row]:
        survey, crop_pixels = self._survey, 0
        mosaic, cells = survey.mosaic, survey.cells
        with geojson_points(survey.points_file) as add_point:
            for _, (rows, aims, block, crops, green) in survey.map(self._map, self._journal):
                add_block(cells.sums[0], block)
                self.weeds, self.crops = self.weeds + len(rows), self.crops + crops
                crop_pixels += green
                aims = np.reshape(aims, (-1, 3))
                positions = mosaic.positions(aims[:, :2] + 0.5).tolist()
                for position, pixels in zip(positions, aims[:, 2].tolist(), strict=True):
                    add_point(position, {"area_m2": round(pixels * mosaic.pixel_area, 6)})
                yield from rows
        cells.write(survey.raster_file, cells.sums / np.maximum(cells.valid_pixels, 1), "share")
        valid = max(1.0, cells.valid_pixels.sum())
        self.weed_cover, self.crop_cover = cells.sums.sum(dtype=float) / valid, crop_pixels / valid

    def _map(self, patch: Patch, core: Window) -> list[Any]:
        crops = self._mapper.find_crops(patch.image, self._survey.scale)
        whole = self._mapper.around(patch.image, crops, _SPECK_PIXELS)
        whole.mask[patch.is_valid == 0] = 0
        own, origin = _own_weeds(whole, patch, self._survey.margin), patch.origin
        rows = weed_rows(own, self._mm_per_px, origin)
        in_core = patch.in_core(whole.mask)
        return [
            rows,
            np.c_[own.targets + origin, own.areas].tolist(),
            self._survey.cells.count_in((in_core == WEED).view(np.uint8), core),
            int(has_centre_in(crops.xyxy, patch.core).sum()),
            int(np.count_nonzero(in_core == CROP)),
        ]


def _own_weeds(whole: WeedMap, patch: Patch, margin: int) -> WeedMap:
    """A weed that every patch near it sees whole belongs to one. Mats are cut at the seams."""
    weed = (whole.mask == WEED).view(np.uint8)
    pieces, own = Pieces(weed), np.zeros_like(weed)
    boxes = as_boxes(np.nan_to_num(pieces.boxes, posinf=0))
    is_small, is_here = sides(boxes).max(axis=1) <= margin, has_centre_in(boxes, patch.core)
    patch.in_core(own)[:] = patch.in_core(weed)
    pieces.fill(own, is_small & is_here, 1)
    pieces.fill(own, is_small & ~is_here, 0)
    found = find_weeds(own, np.zeros_like(own), whole.crops, min_area=1)
    return replace(found, mask=whole.mask)
