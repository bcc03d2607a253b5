"""A georeferenced image of any size, read by windows."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio
from rasterio import warp
from rasterio.enums import MaskFlags
from rasterio.errors import CRSError, RasterioError

from fieldlens.core.arrays import Floats, Pixels, Size
from fieldlens.core.errors import InputError, is_out_of_memory
from fieldlens.core.files import read_text
from fieldlens.core.images import resize, size_of
from fieldlens.core.sidecars import GEO_SUFFIXES, projection_file
from fieldlens.core.views import PAD_VALUE, Window
from fieldlens.maps.bands import alpha_band, colour_bands

CORE_SIDE = 2048

_CACHE_BYTES, _STRIPED_CACHE_BYTES = 64 << 20, 320 << 20
_SAMPLES, _SAMPLE_SIDE = 6, 1280
_WGS84, _GEOCENTRIC = "EPSG:4326", "EPSG:4978"
_NEARLY_SQUARE = 1.02
_LARGEST_SPECK = np.ones((15, 15), np.uint8)
"""A smaller spot in the no-data colour is a highlight or a shadow, and not a gap in the survey."""


class Patch(NamedTuple):
    """A core with its margin. Cores tile the mosaic, and margins show what crosses their edges."""

    image: Pixels
    is_valid: Pixels
    """0 where there is no data, which `image` shows as grey."""
    origin: tuple[int, int]
    core: Window
    """In the pixels of `image`."""

    def in_core(self, array: Pixels) -> Pixels:
        return array[self.core[1] : self.core[3], self.core[0] : self.core[2]]


class Mosaic:
    """Several threads may read from it."""

    def __init__(self, path: Path, raster: Any) -> None:
        self.path, self._raster, self._lock = path, raster, threading.Lock()
        self.size: Size = raster.width, raster.height
        self.crs, self.transform = raster.crs or _crs_beside(path), raster.transform
        if not self.crs or self.transform.is_identity or not self._is_on_earth:
            raise InputError(f"{path}: has no coordinate system that places it on the earth")
        if raster.count < 3 or set(raster.dtypes) != {"uint8"}:
            raise InputError(
                f"{path}: has {raster.count} bands of {raster.dtypes[0]}; export it as 8-bit RGB"
            )
        self._bands, self._alpha = colour_bands(raster, path), alpha_band(raster)
        self._no_data = tuple(raster.nodatavals[band - 1] for band in self._bands)
        # Measured in space, since a map's own units may be degrees, feet, or Mercator's.
        here, right, below = self._placed(np.divide(self.size, 2) + np.eye(3, 2, -1), _GEOCENTRIC)
        self.pixel_area = float(np.linalg.norm(np.cross(right - here, below - here)))
        """In square metres."""
        self.pixel_sides: Floats = np.linalg.norm([right - here, below - here], axis=1)
        """A pixel's width and height on the ground, in metres. Degrees make them differ."""

    @property
    def is_striped(self) -> bool:
        return self._raster.block_shapes[0][1] >= self.size[0]

    def cores(self, margin: int) -> Iterator[Window]:
        """Row by row."""
        width = height = max(CORE_SIDE, 2 * margin)
        if self.is_striped:  # a row of patches must stay in the cache, or each decodes it anew
            fitting = 0.9 * _STRIPED_CACHE_BYTES / self.size[0] / (self._raster.count + 1)
            height = min(height, max(margin, int(fitting) - 2 * margin) // 32 * 32 or 32)
        for top, left in product(range(0, self.size[1], height), range(0, self.size[0], width)):
            yield left, top, min(left + width, self.size[0]), min(top + height, self.size[1])

    def read(self, core: Window, margin: int) -> Patch | None:
        """None where the core has no data."""
        left, top = (max(0, start - margin) for start in core[:2])
        right, bottom = (
            min(pair[0] + margin, pair[1]) for pair in zip(core[2:], self.size, strict=True)
        )
        inner = core[0] - left, core[1] - top, core[2] - left, core[3] - top
        in_core = np.s_[inner[1] : inner[3], inner[0] : inner[2]]
        window = (top, bottom), (left, right)
        with self._lock:
            is_valid = self._opaque(window)
            if not is_valid[in_core].any():
                return None
            planes = self._raster.read(self._bands, window=window)
        image = cv2.merge(list(planes))
        if None not in self._no_data:
            has_data = ~cv2.inRange(image, self._no_data, self._no_data)
            if not has_data.all():
                is_valid &= cv2.morphologyEx(has_data, cv2.MORPH_CLOSE, _LARGEST_SPECK)
            if not is_valid[in_core].any():
                return None
        if not is_valid.all():
            image = cv2.copyTo(image, is_valid, np.full_like(image, PAD_VALUE))
        return Patch(image, is_valid, (left, top), inner)

    def with_square_pixels(self, image: Pixels) -> Pixels:
        """A part of the mosaic, stretched so that what is round on the ground is round in it."""
        if self.pixel_sides.max() <= _NEARLY_SQUARE * self.pixel_sides.min():
            return image
        width, height = size_of(image) * self.pixel_sides / self.pixel_side
        return resize(image, (max(1, round(width)), max(1, round(height))))

    def samples(self) -> Iterator[Pixels]:
        """A few parts that have data, from all over it."""
        corners = list(product(*(range(0, side, _SAMPLE_SIDE) for side in self.size)))
        shuffled = np.random.default_rng(0).permutation(corners).tolist()
        parts = (self.read((x, y, x + _SAMPLE_SIDE, y + _SAMPLE_SIDE), 0) for x, y in shuffled)
        return islice((self.with_square_pixels(part.image) for part in parts if part), _SAMPLES)

    def positions(self, points: Floats) -> Floats:
        """The longitude and latitude of each x and y, counted from the top left pixel's corner."""
        return self._placed(points, _WGS84)[:, :2] if len(points) else np.zeros((0, 2))

    @property
    def pixel_side(self) -> float:
        return math.sqrt(self.pixel_area)

    @property
    def _is_on_earth(self) -> bool:
        return bool(self.crs.is_geographic or self.crs.is_projected)

    def _opaque(self, window: tuple[tuple[int, int], tuple[int, int]]) -> Pixels:
        """By the alpha band and the mask. GDAL's own mask drops alpha where there is no-data."""
        (top, bottom), (left, right) = window
        is_valid = np.full((bottom - top, right - left), 255, np.uint8)
        if self._alpha:
            is_valid[self._raster.read(self._alpha, window=window) == 0] = 0
        if self._raster.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            is_valid[self._raster.read_masks(1, window=window) == 0] = 0
        return is_valid

    def _placed(self, points: Floats, crs: str) -> Floats:
        xs, ys = self.transform @ tuple(np.asarray(points, float).T)
        return np.transpose(warp.transform(self.crs, crs, xs, ys, np.zeros(len(xs))))


@contextmanager
def open_mosaic(path: Path) -> Iterator[Mosaic]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            raster = rasterio.open(path, driver=GEO_SUFFIXES[path.suffix.lower()])
        with raster:
            mosaic = Mosaic(path, raster)
            # GDAL would otherwise keep up to a twentieth of the machine's memory.
            cache = _STRIPED_CACHE_BYTES if mosaic.is_striped else _CACHE_BYTES
            with rasterio.Env(GDAL_CACHEMAX=cache, GDAL_ERROR_ON_LIBJPEG_WARNING=True):
                yield mosaic
    except RasterioError as error:
        if is_out_of_memory(error.__cause__ or error):
            raise MemoryError from error
        raise InputError(f"{path}: damaged or cut short ({error.__cause__ or error})") from None


def _crs_beside(path: Path) -> Any:
    """GDAL reads world files and `.aux.xml` by itself, but not a `.prj`."""
    file = projection_file(path)
    try:
        return file and rasterio.CRS.from_wkt(read_text(file))
    except CRSError:
        raise InputError(f"{file}: not a coordinate system in WKT") from None
