"""Images of more than 8 bits a sample, brought down to 8."""

import warnings
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import II, MM, OPEN_INFO, TiffImageFile

from fieldlens.core.arrays import Pixels
from fieldlens.core.errors import needs_extra
from fieldlens.core.opencv_log import quieten_opencv

_SENSOR_BITS = 8, 10, 12, 14
_WIDENED_BYTE = 257
"""Editors multiply by this to make 16 bits of 8."""

_GREY, _RGB, _PLANAR = 1, 2, 2
_OPENCV_COMPRESSIONS = {"raw", "packbits", "tiff_lzw", "tiff_deflate", "tiff_adobe_deflate"}

# Pillow reads every header, and opens only the layouts in this table. It has no decoder for these.
for _order, _bits in product((II, MM), (10, 12, 14)):
    OPEN_INFO.setdefault((_order, _GREY, (1,), 1, (_bits,), ()), ("I;16", f"I;{_bits}"))
    OPEN_INFO.setdefault((_order, _RGB, (1,), 1, (_bits,) * 3, ()), ("RGB", f"RGB;{_bits}"))


def is_beyond_pillow(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, and cannot unpack 10 or 14 bits."""
    if not isinstance(image, TiffImageFile):
        return image.format == "PNG" and ";16" in str(getattr(image, "tile", ""))
    bits = image.tag_v2.get(Base.BitsPerSample, (1,))[0]
    return bits in (10, 12, 14) or (bits == 16 and image.mode in ("RGB", "RGBA"))


def needs_gdal(image: Image.Image) -> bool:
    """For deep TIFFs as GIS programs save them: OpenCV garbles planes, and lacks some codecs."""
    if not isinstance(image, TiffImageFile):
        return False
    is_planar = image.tag_v2.get(Base.PlanarConfiguration) == _PLANAR
    lacks_codec = image.info["compression"] not in _OPENCV_COMPRESSIONS
    return lacks_codec or (is_planar and image.mode.startswith("RGB"))


def decode_with_opencv(content: bytes) -> Pixels:
    """RGB. A TIFF is turned upright whatever the flags say, and a PNG is as it is stored."""
    quieten_opencv()
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if samples is None:
        raise ValueError("the image is cut short or damaged")
    return cv2.cvtColor(to_eight_bits(samples), cv2.COLOR_BGR2RGB)


def decode_with_gdal(content: bytes) -> Pixels:
    """RGB, as it is stored."""
    with needs_extra("maps"):
        import rasterio

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.MemoryFile(content) as file, file.open(driver="GTiff") as raster:
            planes = raster.read([1, 2, 3] if raster.count >= 3 else [1, 1, 1])
    return to_eight_bits(cv2.merge(list(planes)))


def to_eight_bits(samples: NDArray[Any]) -> Pixels:
    """Cameras put 10, 12 or 14 bits in a 16-bit file and do not say so: the brightest tells."""
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0)
        if samples.max() < 2:  # white is 1, which highlights may pass
            samples = np.minimum(samples, 1) * 255
        samples = samples.round()
    if samples.dtype != np.uint16:
        samples = samples.astype(np.float32).clip(0, 65535).astype(np.uint16)
    brightest = int(samples.max())
    bits = next((bits for bits in _SENSOR_BITS if brightest < 1 << bits), 16)
    if brightest % _WIDENED_BYTE == 0 and not (samples % _WIDENED_BYTE).any():
        bits = 16
    return (samples >> (bits - 8)).astype(np.uint8)
