"""Cameras and streams: always the newest frame, across lost connections."""

import logging
import math
import re
import threading
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

import cv2

from fieldlens.core.errors import InputError
from fieldlens.footage.frames import USUAL_RATE, Frame
from fieldlens.footage.video import open_capture

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
_TIMEOUT_MS = 10_000
_CAMERA = re.compile(r"(?:camera:|/dev/video)(\d{1,3})")
_ADDRESS = re.compile(r"([a-z][a-z\d+]+):/(/?)(.*)", re.IGNORECASE | re.DOTALL)
_SCHEMES = "rtsp", "rtsps", "rtmp", "http", "https"


def is_live(source: object) -> bool:
    """Whether it is a camera's number, `camera:N`, `/dev/videoN` or an address."""
    text = str(source)
    is_number = isinstance(source, int) or (re.fullmatch(r"\d", text) and not Path(text).exists())
    return bool(is_number or _CAMERA.fullmatch(text) or _ADDRESS.fullmatch(text))


def public_name(address: str) -> str:
    """The scheme and the host alone: cameras take passwords before it, in the path and after."""
    scheme, _, rest = address.partition(":")
    before, _, after = rest.lstrip("/").rpartition("@")
    if not re.search(r"[/?].*=|^[^:]*[/?]", before, re.DOTALL) and (
        host := re.match(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(?=$|[/?])", after)
    ):
        return f"{scheme}://{host[0]}"
    return f"{scheme} stream"


class LiveFeed:
    """A thread reads every frame as it comes, and the caller gets the newest that it has not had.

    It ends after `seconds`, and never otherwise. `name` is safe to show.
    """

    rate, is_live = USUAL_RATE, True

    def __init__(self, source: object, seconds: float | None = None) -> None:
        self._seconds = seconds or math.inf
        self._source: int | str
        camera = _CAMERA.fullmatch(str(source))
        if address := _ADDRESS.fullmatch(str(source)):
            scheme = address[1].lower()
            self._source = f"{scheme}://{address[3]}"  # a Path has lost a slash
            self.name = public_name(self._source)
            if scheme not in _SCHEMES:
                raise InputError(f"{self.name}: a stream starts with {', '.join(_SCHEMES)}")
        else:
            self._source = int(camera[1] if camera else str(source))
            self.name = f"camera:{self._source}"
        self.outages = 0
        self._newest: Frame | None = None
        self._arrived, self._is_over = threading.Condition(), threading.Event()

    def __iter__(self) -> Iterator[Frame]:
        capture = self._connect()
        if not capture.isOpened():
            raise InputError(f"{self.name}: cannot be opened; check the address and the password")
        self.rate = rate if 0 < (rate := capture.get(cv2.CAP_PROP_FPS)) < 1000 else USUAL_RATE
        started = time.monotonic()
        reader = threading.Thread(target=self._read, args=(capture, started), daemon=True)
        reader.start()
        try:
            while time.monotonic() - started < self._seconds:
                with self._arrived:
                    self._arrived.wait_for(lambda: self._newest, timeout=0.2)
                    frame, self._newest = self._newest, None
                if frame:
                    yield frame._replace(image=cv2.cvtColor(frame.image, cv2.COLOR_BGR2RGB))
        finally:
            self._is_over.set()
            reader.join(_TIMEOUT_MS / 1000)  # a decoder that outlives Python can crash it

    def _connect(self) -> cv2.VideoCapture:
        if isinstance(self._source, int):
            return open_capture(self._source, cv2.CAP_ANY)
        limits = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC
        # Each further decoding thread would hold one more frame back.
        options = *limits, _TIMEOUT_MS, cv2.CAP_PROP_N_THREADS, 1
        return open_capture(self._source, cv2.CAP_FFMPEG, options)

    def _read(self, capture: cv2.VideoCapture, started: float) -> None:
        number, is_lost = 0, False
        while not self._is_over.is_set():
            has_frame, image = capture.read()
            if has_frame:
                seconds, now = time.monotonic() - started, datetime.now(timezone.utc)
                captured, progress = now.isoformat("T", "milliseconds"), seconds / self._seconds
                with self._arrived:
                    self._newest = Frame(number, image, seconds, captured, progress)
                    self._arrived.notify()
                number, is_lost = number + 1, False
                continue
            if not is_lost:
                log.warning("%s: lost; trying again", self.name)
                self.outages, is_lost = self.outages + 1, True
            capture.release()
            if not self._is_over.wait(RETRY_SECONDS):
                capture = self._connect()
        capture.release()
