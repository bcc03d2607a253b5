"""From a photo to what the API says of it."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections
from fieldlens.core.images import PhotoFile
from fieldlens.jobs.detect import detect_in_photo
from fieldlens.jobs.detection_tables import as_objects
from fieldlens.jobs.weed_tables import WEED_COLUMNS, record_of
from fieldlens.runtime import Model
from fieldlens.runtime.predictor import Predictor
from fieldlens.weed_maps import WeedMapper
from fieldlens.weed_maps.overlay import TINTS
from fieldlens.weed_maps.weed_map import CROP, UNKNOWN, WEED


def detections_in(
    photo: PhotoFile, model: Model, conf: float | None, scale: float
) -> dict[str, Any]:
    record = detect_in_photo(Predictor(model, conf), photo, scale).record
    found = Detections.from_lists(*record.objects)
    counts = np.bincount(found.class_ids, minlength=len(model.names)).tolist()
    return {
        "total": len(found),
        "counts": dict(zip(model.names, counts, strict=True)),
        "detections": as_objects(found, model.names),
    }


def weeds_in(photo: PhotoFile, mapper: WeedMapper, scale: float, has_mask: bool) -> dict[str, Any]:
    found = mapper(photo, scale=scale)
    record = record_of(found, None, None)
    return {
        **record.cover,
        "weeds": [dict(zip(WEED_COLUMNS, row, strict=True)) for row in record.rows],
        "crops": record.crops,
        "mask": _as_png(found.mask) if has_mask else None,
    }


def _as_png(mask: Pixels) -> str:
    """Its palette lets a browser lay it over the photo as it is."""
    image, file = Image.fromarray(mask), io.BytesIO()
    image.putpalette([0, 0, 0, *TINTS[WEED], *TINTS[CROP], *TINTS[UNKNOWN]])
    image.save(file, "PNG", transparency=bytes([0, 150, 110, 110]), compress_level=1)
    return base64.b64encode(file.getvalue()).decode()
