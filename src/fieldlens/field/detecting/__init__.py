"""`detect`, on photos, footage and mosaics."""

from fieldlens.field.detecting.batch import Batch, detect

__all__ = ["Batch", "detect"]
