"""Each object once, however the camera moves."""

from fieldlens.field.tracking.tracker import Tracker

__all__ = ["Tracker"]
