"""The one way to read an image: upright, RGB, 8 bits, and no larger than it is needed."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeAlias

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fieldlens.core import bit_depth
from fieldlens.core.arrays import Boxes, Pixels, Size
from fieldlens.core.boxes import as_boxes
from fieldlens.core.errors import InputError, is_out_of_memory, needs_extra
from fieldlens.core.files import PathLike
from fieldlens.core.jpeg import REDUCTIONS, decode_jpeg

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".mpo"),
    *(".png", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".heic", ".heif", ".hif"),
}
_HEIF_BRANDS = b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1"

# EXIF orientation -> what turns the stored picture upright: (transpose, then mirror x, mirror y).
_ORIENTATIONS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_UPRIGHT = (False, False, False)

# Pillow warns at its limit and refuses twice that, which by default 200-megapixel phones pass.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 105_000_000)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Photo(Protocol):
    """An image whose upright size is known before its pixels are decoded."""

    @property
    def size(self) -> Size: ...

    def pixels(self, size: Size | None = None) -> Pixels:
        """The image at `size`, or at its own."""


class PhotoFile:
    """A photo on disk, or the `content` of one. Creating it reads only the header."""

    def __init__(self, path: PathLike, content: bytes | None = None) -> None:
        self.path, self._content = Path(path), content
        self._decoded: Pixels | None = None
        self._reduction = 1
        with self._opened() as image:
            self.format, self._is_jpeg = image.format, image.format in ("JPEG", "MPO")
            self._tag_groups = set(Image.Image.getexif(image))
            self._transform = _ORIENTATIONS.get(_orientation(image), _UPRIGHT)
            # Pillow turns a TIFF upright by itself, size included.
            turned = self._transform[0] and image.format != "TIFF"
            self.size: Size = (image.height, image.width) if turned else image.size

    @property
    def is_turned(self) -> bool:
        return self._transform != _UPRIGHT

    @property
    def stored_size(self) -> Size:
        """The size before the EXIF orientation is applied."""
        return (self.size[1], self.size[0]) if self._transform[0] else self.size

    def pixels(self, size: Size | None = None) -> Pixels:
        size = size or self.size
        spare = max(1.0, min(self.size[0] / size[0], self.size[1] / size[1]) * 1.01)
        reduction = next(f for f in REDUCTIONS if f <= spare) if self._is_jpeg else 1
        # Kept, because a photo is often detected at several scales, and then drawn.
        if self._decoded is None or reduction < self._reduction:
            self._decoded = self._decode_jpeg(reduction) if self._is_jpeg else self._decode_other()
            self._reduction = reduction
        return resize(self._decoded, size)

    def content(self) -> bytes:
        return self.path.read_bytes() if self._content is None else self._content

    def tags(self, group: ExifTags.IFD) -> dict[int, Any]:
        if group not in self._tag_groups:
            return {}
        with self._opened() as image:
            return Image.Image.getexif(image).get_ifd(group)

    def turn_upright(self, boxes: Boxes) -> Boxes:
        """Move boxes that were drawn on the stored picture onto the upright one."""
        transpose, *mirrors = self._transform
        corners = boxes.reshape(-1, 2, 2)[:, :, :: -1 if transpose else 1]
        return as_boxes(np.sort(np.where(mirrors, self.size - corners, corners), axis=1))

    def _decode_other(self) -> Pixels:
        with self._opened() as image:
            if not bit_depth.is_beyond_pillow(image):
                return _upright_rgb(image)
            if bit_depth.needs_gdal(image):
                return self._upright(bit_depth.decode_with_gdal(self.content()))
            pixels = bit_depth.decode_with_opencv(self.content())
            return pixels if self.format == "TIFF" else self._upright(pixels)

    def _decode_jpeg(self, reduction: int) -> Pixels:
        with self._naming_errors():
            return self._upright(decode_jpeg(self.content(), self.stored_size, reduction))

    def _upright(self, pixels: Pixels) -> Pixels:
        transpose, mirror_x, mirror_y = self._transform
        if transpose:
            pixels = cv2.transpose(pixels)
        if mirror_x or mirror_y:
            pixels = cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
        return pixels

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        # Given a path, Pillow before 13 maps a grey TIFF into memory, and scrambles a turned one.
        with (
            self._naming_errors(),
            self.path.open("rb") if self._content is None else io.BytesIO(self._content) as file,
            _open(file) as image,
        ):
            yield image

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except UnidentifiedImageError:
            raise InputError(f"{self.path}: not an image, or in an unsupported format") from None
        except (OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"{self.path}: {getattr(error, 'strerror', '') or error}") from None


class PhotoArray:
    """A photo that is already in memory."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels = pixels
        self.size: Size = size_of(pixels)

    def pixels(self, size: Size | None = None) -> Pixels:
        return resize(self._pixels, size or self.size)


ImageLike: TypeAlias = PathLike | Image.Image | Pixels | Photo


def as_photo(image: ImageLike, *, bgr: bool = False) -> Photo:
    """Accept a path, a PIL image, or a `uint8` array: grey, RGB or RGBA (BGR with `bgr`)."""
    if isinstance(image, str | os.PathLike):
        return PhotoFile(image)
    if isinstance(image, Image.Image):
        return PhotoArray(_upright_rgb(image))
    if isinstance(image, np.ndarray):
        return PhotoArray(_array_as_rgb(image, bgr))
    if not hasattr(image, "pixels"):
        raise InputError(f"an image is a path, a PIL image or an array, not {type(image).__name__}")
    return image


def size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def resize(pixels: Pixels, size: Size) -> Pixels:
    if size_of(pixels) == size:
        return pixels
    # Halving by area and finishing bilinearly avoids aliasing at a fraction of INTER_AREA's cost.
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        half = pixels.shape[1] // 2, pixels.shape[0] // 2
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def encode_jpeg(pixels: Pixels, quality: int = 88) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _open(file: BinaryIO) -> Image.Image:
    """By its content: phones and messengers also give HEIC the name of a JPEG."""
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        if not file.read(12)[4:].startswith(_HEIF_BRANDS):
            raise
    with needs_extra("heic"):
        from pillow_heif import register_heif_opener
    register_heif_opener()
    return Image.open(file)


def _orientation(image: Image.Image) -> int:
    # A PNG's own getexif decodes the whole picture, in case the tag follows the pixels.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _upright_rgb(image: Image.Image) -> Pixels:
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # deep grey, which Pillow would clip and not scale
        image = Image.fromarray(bit_depth.to_eight_bits(np.asarray(image)))
    return np.array(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"))


def _array_as_rgb(array: Pixels, bgr: bool) -> Pixels:
    channels = array.shape[2:] if array.ndim != 2 else (1,)
    if array.dtype != np.uint8 or channels not in ((1,), (3,), (4,)) or not array.size:
        raise InputError(
            f"an image array must be uint8 of shape (height, width, 3), "
            f"not {array.dtype} of shape {array.shape}"
        )
    if channels == (1,):
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(array, cv2.COLOR_BGR2RGB) if bgr else array[:, :, :3]
