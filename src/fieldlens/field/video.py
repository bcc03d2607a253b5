"""Video files, frame by frame."""

from collections.abc import Iterator
from pathlib import Path

import cv2

from fieldlens.core.arrays import Pixels
from fieldlens.core.errors import InputError
from fieldlens.core.images import size_of

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts"})

_MISSING_SECONDS = 0.5
"""A header's frame count is an estimate, so only a shortfall past this means damage."""


class Video:
    """Upright RGB frames. Reading raises `InputError` after the last if the file is cut short."""

    def __init__(self, path: Path) -> None:
        self.path, self._capture = path, cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise InputError(f"{path}: not a video, or cut short")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or 30.0
        self.length = max(1, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[tuple[float, Pixels]]:
        """Each frame with its time in seconds."""
        count, seconds = 0, 0.0
        while (frame := self._capture.read())[0]:
            count, seconds = count + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield seconds, cv2.cvtColor(frame[1], cv2.COLOR_BGR2RGB, frame[1])
        self._capture.release()
        reached = max(count / self.rate, seconds)  # the first falls short where the rate varies
        if not count or self.length / self.rate - reached > _MISSING_SECONDS:
            raise InputError(f"{self.path}: ends after {count} of its {self.length} frames")


class VideoWriter:
    def __init__(self, path: Path, rate: float, first: Pixels) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._writer = cv2.VideoWriter(
            str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, size_of(first)
        )
        if not self._writer.isOpened():
            raise OSError(f"{path}: cannot be written as a video")

    def write(self, frame: Pixels) -> None:
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()
