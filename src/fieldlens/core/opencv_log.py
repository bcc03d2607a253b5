"""OpenCV's and FFmpeg's own messages, which remark on harmless tags and quote passwords."""

import ctypes
import os
import sys
from functools import cache

import cv2


@cache
def quieten_opencv() -> None:
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    if sys.platform == "win32":  # its FFmpeg has another C library, with an environment of its own
        ctypes.cdll.msvcrt._putenv(b"OPENCV_FFMPEG_LOGLEVEL=-8")
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # it moved in OpenCV 4.13
