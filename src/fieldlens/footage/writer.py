"""Drawn frames as an MPEG-4 video that plays, or an error."""

from pathlib import Path

import cv2

from fieldlens.core.arrays import Pixels, Size
from fieldlens.core.images import resize, size_of
from fieldlens.core.opencv_log import quieten_opencv
from fieldlens.footage.frames import USUAL_RATE, Footage
from fieldlens.footage.metadata import read_metadata
from fieldlens.footage.video import open_capture, opencv_name

_SHORTEST_SIDE, _LONGEST_SIDE = 16, 8190
"""MPEG-4 has 13 bits for a side."""
_SLOWEST_RATE, _FASTEST_RATE = 0.01, 1000.0


class VideoWriter:
    """The file is made with the first frame, whose size it keeps as far as the codec allows.

    The ending of `path` names the container. `close` raises `OSError` if the file is not whole.
    """

    def __init__(self, path: Path, rate: float | Footage) -> None:
        self._path, self._rate = path, rate
        self._writer: cv2.VideoWriter | None = None
        self._frames = 0

    def write(self, frame: Pixels) -> None:
        if not self._writer:
            self._size = _playable_size(size_of(frame))
            self._writer = self._open()
        # An odd row or column is cut off, which blurs nothing.
        even = frame[: frame.shape[0] // 2 * 2 or 1, : frame.shape[1] // 2 * 2 or 1]
        self._writer.write(cv2.cvtColor(resize(even, self._size), cv2.COLOR_RGB2BGR))
        self._frames += 1

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if not writer:
            return
        writer.release()
        # OpenCV reports no failed write, so the file itself is asked.
        capture = open_capture(opencv_name(self._path), cv2.CAP_FFMPEG)
        frames = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        capture.release()
        if frames < self._frames or read_metadata(self._path).is_truncated:
            self._path.unlink(missing_ok=True)
            raise OSError(f"{self._path}: could not be written whole; is the disk full?")

    def _open(self) -> cv2.VideoWriter:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        rate = self._rate if isinstance(self._rate, int | float) else self._rate.rate
        quieten_opencv()
        name, codec = opencv_name(self._path), cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, _playable_rate(rate), self._size)
        if not writer.isOpened():
            raise OSError(f"{self._path}: cannot be written as a video")
        return writer


def _playable_size(size: Size) -> Size:
    """Sides are even, since colour is stored for squares of four pixels."""
    shrink = min(1, _LONGEST_SIDE / max(size))
    width, height = (max(_SHORTEST_SIDE, round(side * shrink) // 2 * 2) for side in size)
    return width, height


def _playable_rate(rate: float) -> float:
    """With four digits, since MPEG-4 holds it as a fraction of 16-bit numbers."""
    rate = min(max(rate, _SLOWEST_RATE), _FASTEST_RATE) if rate > 0 else USUAL_RATE
    return float(f"{rate:.4g}")
