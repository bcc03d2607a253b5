"""Take in uploaded photos, within limits, and work on them a few at a time."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from fieldlens.core.arrays import Size
from fieldlens.core.errors import InputError
from fieldlens.core.images import PhotoFile
from fieldlens.core.parallel import usable_cores
from fieldlens.server.refusals import RefusedError

Result = TypeVar("Result")

# Pillow reads many more, some by running other programs.
_FORMATS = "JPEG", "MPO", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF"
_HEIF_BRANDS = b"ftyphei", b"ftyphev", b"ftypmif1"
_UPLOAD_SECONDS, _UPLOADS_HELD = 120, 8


@dataclass(frozen=True)
class Limits:
    megabytes: float = 64
    megapixels: float = 110
    requests: int = 64
    """Those being uploaded, waiting or worked on."""

    def __post_init__(self) -> None:
        if not (0 < self.megabytes <= 2048 and 0 < self.megapixels <= 210 and self.requests > 0):
            raise InputError("the limits must be above 0, and at most 2048 MB and 210 megapixels")

    def check_pixels(self, size: Size, scale: float = 1.0) -> None:
        # A thin picture is padded to the network's stride.
        if max(32, size[0] * scale) * max(32, size[1] * scale) > self.megapixels * 1e6:
            scaled = f" at scale {scale:.3g}" * (scale != 1)
            detail = f"{size[0]}x{size[1]}{scaled} is over {self.megapixels:g} megapixels"
            raise RefusedError("too_many_pixels", detail)


class Intake:
    """Its counters change only on the event loop's thread."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._most_bytes = limits, int(limits.megabytes * 1e6)
        self._workers = ThreadPoolExecutor(min(max(2, usable_cores()), 4))
        self._bytes = 0
        self.requests = 0

    async def __call__(self, request: Request, work: Callable[[PhotoFile], Result]) -> Result:
        """`work` on the photo that is the request's body, or the one file of its form."""
        length = int(request.headers.get("content-length", self._most_bytes))
        self._check_length(length)
        is_full = self._bytes + length > _UPLOADS_HELD * self._most_bytes
        if is_full or self.requests >= self._limits.requests:
            raise RefusedError("busy", "too many photos are waiting; try again in a moment")
        self.requests, self._bytes = self.requests + 1, self._bytes + length
        try:
            content = await asyncio.wait_for(self._read(request), _UPLOAD_SECONDS)
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._workers, self._work_on, content, work)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise RefusedError("too_slow", "the upload did not finish") from None
        finally:
            self.requests, self._bytes = self.requests - 1, self._bytes - length

    async def _read(self, request: Request) -> bytes:
        received = 0

        async def receive() -> Message:
            nonlocal received
            message = await request.receive()
            self._check_length(received := received + len(message.get("body", b"")))
            return message

        limited = Request(request.scope, receive)
        if not request.headers.get("content-type", "").startswith("multipart/form-data"):
            return await limited.body()
        async with limited.form(max_files=1, max_fields=0) as form:
            files = [part for part in form.values() if isinstance(part, UploadFile)]
            return await files[0].read() if files else b""

    def _check_length(self, length: int) -> None:
        if length > self._most_bytes:
            raise RefusedError("too_large", f"the upload is over {self._limits.megabytes:g} MB")

    def _work_on(self, content: bytes, work: Callable[[PhotoFile], Result]) -> Result:
        try:
            name = "upload.heic" if content[4:].startswith(_HEIF_BRANDS) else "upload"
            photo = PhotoFile(name, content)
            if photo.format not in _FORMATS:
                raise InputError(f"{photo.format} files are not taken")
            self._limits.check_pixels(photo.size)
            return work(photo)
        except InputError as error:
            code = "too_many_pixels" if "decompression bomb" in str(error) else "not_a_photo"
            raise RefusedError(code, str(error)) from None
