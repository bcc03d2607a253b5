"""Video files, frame by frame."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2

from fieldlens.core.arrays import Pixels
from fieldlens.core.errors import InputError
from fieldlens.core.images import size_of
from fieldlens.field.footage.containers import is_whole
from fieldlens.field.footage.frames import USUAL_RATE, Footage, Frame

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts"})

_MISSING_SECONDS = 0.5
"""A header's frame count is an estimate, so only a shortfall past this may mean damage."""
_FRAMES_PAST_DAMAGE = 2000


def open_capture(source: str | int, backend: int, options: Sequence[int] = ()) -> cv2.VideoCapture:
    """OpenCV and FFmpeg are kept quiet, since their messages quote addresses with passwords."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(source, backend, options)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


class Video:
    rate, is_live = USUAL_RATE, False

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[Frame]:
        capture = open_capture(str(self._path.absolute()), cv2.CAP_FFMPEG)
        if not capture.isOpened():
            raise InputError(f"{self._path}: not a video, or cut short")
        self.rate = capture.get(cv2.CAP_PROP_FPS) or USUAL_RATE
        length = max(1, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        count, seconds = 0, 0.0
        while (read := capture.read())[0]:
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            image = cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB, read[1])
            yield Frame(count, image, seconds, progress=min(1, (count + 1) / length))
            count += 1
        reached = max(count / self.rate, seconds)  # the first falls short where the rate varies
        is_short = length / self.rate - reached > _MISSING_SECONDS
        # A whole file is short too if it was trimmed, or if its sound outlasts its pictures.
        if is_short and is_whole(self._path):
            is_short = any(capture.grab() for _ in range(min(length - count, _FRAMES_PAST_DAMAGE)))
        capture.release()
        if is_short or not count:
            raise InputError(f"{self._path}: ends after {count} of its {length} frames")


class VideoWriter:
    """The file is made with the first frame, whose size it keeps."""

    def __init__(self, path: Path, rate: float | Footage) -> None:
        self._path, self._rate = path, rate
        self._writer: cv2.VideoWriter | None = None

    def write(self, frame: Pixels) -> None:
        if not self._writer:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            rate = self._rate if isinstance(self._rate, int | float) else self._rate.rate
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(str(self._path), codec, rate, size_of(frame))
            if not self._writer.isOpened():
                raise OSError(f"{self._path}: cannot be written as a video")
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer:
            self._writer.release()
