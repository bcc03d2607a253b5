"""Frames in their order: from a video file, a folder, a camera or a stream."""

from fieldlens.footage.frames import Footage, Frame, FrameFolder, map_frames, until_stopped
from fieldlens.footage.live import LiveFeed, is_live
from fieldlens.footage.video import VIDEO_SUFFIXES, Video
from fieldlens.footage.writer import VideoWriter

__all__ = [
    "VIDEO_SUFFIXES",
    "Footage",
    "Frame",
    "FrameFolder",
    "LiveFeed",
    "Video",
    "VideoWriter",
    "is_live",
    "map_frames",
    "until_stopped",
]
