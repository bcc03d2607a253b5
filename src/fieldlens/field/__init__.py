"""Putting a detector to work on users' photos."""

from fieldlens.field.batch import Batch, detect

__all__ = ["Batch", "detect"]
