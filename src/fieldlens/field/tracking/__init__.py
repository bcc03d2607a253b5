"""Each object once, however the camera moves."""

from fieldlens.field.tracking.tracker import Tracker, Tracks

__all__ = ["Tracker", "Tracks"]
