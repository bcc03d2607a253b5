"""Video files, frame by frame."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2

from fieldlens.core.errors import InputError
from fieldlens.core.opencv_log import quieten_opencv
from fieldlens.footage.colour import colour_converter
from fieldlens.footage.frames import USUAL_RATE, Frame
from fieldlens.footage.metadata import Metadata, read_metadata

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".flv"}
    | {".mts", ".m2ts", ".mpg", ".mpeg"}
)

_MISSING_SECONDS = 0.5
"""A header's length is an estimate, so only a shortfall past this may mean damage."""
_FRAMES_PAST_DAMAGE = 2000
_TRANSPORT_STREAMS = "MPEG-TS", "BDAV"
_MAY_OVERSTATE = "MP4", "MPEG-4", "QuickTime", "Matroska", "WebM", "Windows Media"
"""Edits and long sound can lengthen what these containers declare for their pictures."""


def opencv_name(path: Path) -> Any:
    """Absolute, so that a colon makes no protocol of it. Text that is not UTF-8 crashes OpenCV."""
    name = str(path.absolute())
    return os.fsencode(name) if re.search("[\udc80-\udcff]", name) else name


def open_capture(source: str | int, backend: int, options: Sequence[int] = ()) -> cv2.VideoCapture:
    quieten_opencv()
    capture = cv2.VideoCapture(source, backend, options)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


class Video:
    rate, is_live = USUAL_RATE, False

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[Frame]:
        capture = open_capture(opencv_name(self._path), cv2.CAP_FFMPEG)
        if not capture.isOpened():
            raise InputError(f"{self._path}: not a video, or cut short")
        try:
            yield from self._frames(capture, read_metadata(self._path))
        finally:
            capture.release()

    def _frames(self, capture: cv2.VideoCapture, video: Metadata) -> Iterator[Frame]:
        self.rate = capture.get(cv2.CAP_PROP_FPS) or USUAL_RATE
        length = _declared_frames(video, capture.get(cv2.CAP_PROP_FRAME_COUNT), self.rate)
        to_rgb, count, seconds = colour_converter(video), 0, 0.0
        while (read := capture.read())[0]:
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield Frame(count, to_rgb(read[1]), seconds, progress=min(1, (count + 1) / length))
            count += 1

        missing = length - count
        if video.is_truncated or video.has_errors:
            is_short = missing / self.rate > _MISSING_SECONDS
        else:
            # Where the rate varies, the count falls short and the time does not.
            is_short = min(missing / self.rate, length / self.rate - seconds) > _MISSING_SECONDS
            if is_short and video.container in _MAY_OVERSTATE:
                is_short = any(capture.grab() for _ in range(min(missing, _FRAMES_PAST_DAMAGE)))
        if is_short or not count:
            raise InputError(f"{self._path}: ends after {count} of its {length} frames")
        # A transport stream declares no length: what is left of it passes for all of it.
        if video.is_truncated and video.container in _TRANSPORT_STREAMS:
            raise InputError(f"{self._path}: is cut short after {count} frames")


def _declared_frames(video: Metadata, opencv_count: float, rate: float) -> int:
    """Where a header holds no count, OpenCV works one out from the longest track."""
    frames = video.seconds * rate
    if video.is_truncated and opencv_count < 1:
        return max(1, math.ceil(frames))
    if frames and video.has_sound and not video.is_truncated:
        return max(1, math.ceil(min(opencv_count, frames)))
    return max(1, int(opencv_count))
