"""Sums over square cells of the ground, written as a GeoTIFF."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio

from fieldlens.core.arrays import Floats, Indices, Pixels
from fieldlens.core.files import replacing
from fieldlens.core.views import Window
from fieldlens.maps.mosaic import Mosaic

_MOST_CELLS_A_SIDE = 2048
_NO_DATA = -1

Block = tuple[int, int, Any]
"""A first row, a first column, and the sums of the cells from there, as lists."""


class Cells:
    """About `metres` a side, in whole pixels of the mosaic."""

    def __init__(self, mosaic: Mosaic, metres: float, names: Sequence[str]) -> None:
        self._mosaic, self._names = mosaic, names
        smallest = np.ceil(np.divide(mosaic.size, _MOST_CELLS_A_SIDE))
        metres = max(metres, *(smallest * mosaic.pixel_sides))
        self._sides: list[int] = np.round(metres / mosaic.pixel_sides).astype(int).tolist()
        shape = np.ceil(np.divide(mosaic.size, self._sides)).astype(int).tolist()[::-1]
        self.area = math.prod(self._sides) * mosaic.pixel_area
        self.valid_pixels: Floats = np.zeros(shape)
        self.sums: Floats = np.zeros((len(names), *shape), np.float32)

    def count_in(self, mask: Pixels, core: Window) -> Block:
        """The pixels that are set in each cell. `mask` shows `core`."""
        left, top, right, bottom = core
        width, height = self._sides
        xs, ys = _cell_edges(left, right, width), _cell_edges(top, bottom, height)
        totals = cv2.integral((mask > 0).view(np.uint8))[np.ix_(ys, xs)]
        return top // height, left // width, np.diff(np.diff(totals, axis=0)).tolist()

    def add_points(self, points: Floats, bands: Indices) -> None:
        last = np.subtract(self._mosaic.size, 1)
        columns, rows = (points.clip(0, last) // self._sides).astype(int).T
        np.add.at(self.sums, (bands, rows, columns), 1)

    def write(self, path: Path, values: Floats, unit: str) -> None:
        bands, height, width = values.shape
        place = self._mosaic.transform @ rasterio.Affine.scale(*self._sides)
        shape = width, height, bands, self._mosaic.crs, place, "float32", _NO_DATA
        with (
            replacing(path) as draft,
            rasterio.open(draft, "w", "GTiff", *shape, compress="deflate") as raster,
        ):
            raster.write(np.where(self.valid_pixels > 0, values, _NO_DATA).astype(np.float32))
            raster.descriptions, raster.units = list(self._names), [unit] * bands


def add_block(table: Floats, block: Block) -> None:
    row, column, sums = block
    table[row : row + len(sums), column : column + len(sums[0])] += sums


def _cell_edges(start: int, end: int, side: int) -> Indices:
    """Those of the cells from `start` to `end`, counted from `start`."""
    return np.arange(start // side * side, end + side, side).clip(start, end) - start
