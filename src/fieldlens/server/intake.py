"""Take in uploaded photos, within limits, and work on them a few at a time."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from starlette.requests import Request

from fieldlens.core.arrays import Size
from fieldlens.core.errors import InputError, is_out_of_memory
from fieldlens.core.images import PhotoFile
from fieldlens.core.parallel import usable_cores
from fieldlens.server.refusals import BUSY, RefusedError
from fieldlens.server.uploads import Uploads

log = logging.getLogger(__name__)
Result = TypeVar("Result")

# Pillow reads many more, some by running other programs.
_FORMATS = "JPEG", "MPO", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF"
_LARGE_PIXELS = 25e6
"""Larger photos are worked on one at a time, so that their memory never adds up."""


@dataclass(frozen=True)
class Limits:
    megabytes: float = 64
    megapixels: float = 110
    requests: int = 64
    """Photos that have arrived, and are waiting or being worked on."""

    def __post_init__(self) -> None:
        if not (0 < self.megabytes <= 2048 and 0 < self.megapixels <= 210 and self.requests > 0):
            raise InputError("the limits must be above 0, and at most 2048 MB and 210 megapixels")

    def check_pixels(self, size: Size, scale: float = 1.0) -> None:
        if _pixel_count(size, scale) > self.megapixels * 1e6:
            scaled = "" if scale == 1 else f" at scale {scale:.3g}"
            detail = f"{size[0]}x{size[1]}{scaled} is over {self.megapixels:g} megapixels"
            raise RefusedError("too_many_pixels", detail)


class Intake:
    """Its counters change only on the event loop's thread."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._uploads = limits, Uploads(limits.megabytes)
        self._workers = ThreadPoolExecutor(min(max(2, usable_cores()), 4))
        self._large_worker = ThreadPoolExecutor(1)
        self.requests = 0

    async def __call__(
        self,
        request: Request,
        work: Callable[[PhotoFile], Result],
        finest_scale: Callable[[Size], float] = lambda _: 1.0,
    ) -> Result:
        """`work` on the request's photo, which it resizes by no more than `finest_scale`."""
        self._check_queue()
        try:
            with self._uploads.held() as upload:
                content = await self._uploads.receive(request, upload)
                return await self._in_turn(content, work, finest_scale)
        except Exception as error:
            if is_out_of_memory(error):
                log.warning("a photo was refused: out of memory; --max-megapixels limits the need")
                detail = "the server ran out of memory; try again, or send a smaller photo"
                raise RefusedError("out_of_memory", detail) from None
            if isinstance(error, InputError):
                code = "too_many_pixels" if "decompression bomb" in str(error) else "not_a_photo"
                raise RefusedError(code, str(error)) from None
            raise

    async def _in_turn(
        self,
        content: bytes,
        work: Callable[[PhotoFile], Result],
        finest_scale: Callable[[Size], float],
    ) -> Result:
        self._check_queue()
        self.requests += 1
        try:
            run = asyncio.get_running_loop().run_in_executor
            photo = await run(self._workers, _open_photo, content)
            self._limits.check_pixels(photo.size)
            self._limits.check_pixels(photo.size, scale := finest_scale(photo.size))
            is_large = _pixel_count(photo.size, max(1.0, scale)) > _LARGE_PIXELS
            return await run(self._large_worker if is_large else self._workers, work, photo)
        finally:
            self.requests -= 1

    def _check_queue(self) -> None:
        if self.requests >= self._limits.requests:
            raise RefusedError("busy", BUSY)


def _open_photo(content: bytes) -> PhotoFile:
    """Reads only the header."""
    photo = PhotoFile("upload", content)
    if photo.format not in _FORMATS:
        raise InputError(f"{photo.format} files are not taken")
    return photo


def _pixel_count(size: Size, scale: float) -> float:
    # A thin picture is padded to the network's stride.
    return max(32, size[0] * scale) * max(32, size[1] * scale)
