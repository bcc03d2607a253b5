"""Receive uploads in bounded memory. One that stalls keeps nobody else waiting."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from fieldlens.server.refusals import BUSY, RefusedError

_LARGEST_HELD = 8
"""All uploads together may have the bytes of this many of the largest."""
_PROGRESS_BYTES = 16_000
"""A trickle of less than this is no progress."""
_STALLED_SECONDS = 1
"""With no progress for this long, an upload is dropped as soon as its memory is needed..."""
_DEAD_SECONDS = 30
"""...and after this long, in any case."""
_LONGEST_SECONDS = 120


class Upload:
    def __init__(self) -> None:
        self.bytes = 0
        self.reading: asyncio.Task[bytes] | None = None
        self._started_at = self._progress_at = monotonic()

    def grow(self, count: int) -> None:
        if (self.bytes + count) // _PROGRESS_BYTES > self.bytes // _PROGRESS_BYTES:
            self._progress_at = monotonic()
        self.bytes += count

    @property
    def is_stalled(self) -> bool:
        return monotonic() - self._progress_at > _STALLED_SECONDS

    @property
    def is_overdue(self) -> bool:
        now = monotonic()
        return now - self._progress_at > _DEAD_SECONDS or now - self._started_at > _LONGEST_SECONDS


class Uploads:
    """Counts the bytes that have come, not those that were announced. For one event loop."""

    def __init__(self, megabytes: float) -> None:
        self._megabytes, self._most_bytes = megabytes, int(megabytes * 1e6)
        self._held: set[Upload] = set()
        self._bytes = 0

    @contextmanager
    def held(self) -> Iterator[Upload]:
        """Its bytes count until the block ends."""
        self._held.add(upload := Upload())
        try:
            yield upload
        finally:
            self._release(upload)

    async def receive(self, request: Request, upload: Upload) -> bytes:
        """The request's body, or the one file of its form."""
        self._admit(upload, int(request.headers.get("content-length", 0)))
        reading = upload.reading = asyncio.create_task(self._read(request, upload))
        try:
            while not (reading.done() or upload.is_overdue):
                await asyncio.wait([reading], timeout=_STALLED_SECONDS)
            if reading.done() and not reading.cancelled():
                return reading.result()
        except ClientDisconnect:
            pass
        finally:
            reading.cancel()
            upload.reading = None
        raise RefusedError("too_slow", "the upload did not finish")

    async def _read(self, request: Request, upload: Upload) -> bytes:
        async def receive() -> Message:
            message = await request.receive()
            count = len(message.get("body", b""))
            self._admit(upload, count)
            upload.grow(count)
            self._bytes += count
            return message

        limited = Request(request.scope, receive)
        if not request.headers.get("content-type", "").startswith("multipart/form-data"):
            return await limited.body()
        async with limited.form(max_files=1, max_fields=0) as form:
            files = [part for part in form.values() if isinstance(part, UploadFile)]
            return await files[0].read() if files else b""

    def _admit(self, upload: Upload, count: int) -> None:
        """Make room for `count` more bytes of it, or refuse it."""
        if upload.bytes + count > self._most_bytes:
            raise RefusedError("too_large", f"the upload is over {self._megabytes:g} MB")
        most_besides = _LARGEST_HELD * self._most_bytes - count
        if self._bytes <= most_besides:
            return
        for other in sorted(self._held - {upload}, key=lambda held: -held.bytes):
            if other.is_stalled and other.reading and other.reading.cancel():
                self._release(other)
                if self._bytes <= most_besides:
                    return
        raise RefusedError("busy", BUSY)

    def _release(self, upload: Upload) -> None:
        if upload in self._held:
            self._held.remove(upload)
            self._bytes -= upload.bytes
