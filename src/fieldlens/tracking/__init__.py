"""Each object once, however the camera moves."""

from fieldlens.tracking.tracker import Tracker

__all__ = ["Tracker"]
