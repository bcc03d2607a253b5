"""From a photo to what the API says of it."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from fieldlens.core.arrays import Pixels
from fieldlens.core.images import PhotoFile
from fieldlens.jobs.detection_tables import as_objects
from fieldlens.jobs.weed_tables import WEED_COLUMNS, record_of
from fieldlens.runtime import Model
from fieldlens.weed_maps import WeedMapper
from fieldlens.weed_maps.overlay import TINTS
from fieldlens.weed_maps.weed_map import CROP, UNKNOWN, WEED


def detections_in(
    photo: PhotoFile, model: Model, conf: float | None, scale: float | None, has_faint: bool
) -> dict[str, Any]:
    lowest = min(model.faintest, 1 if conf is None else conf)
    every, scale, is_unfamiliar = model.examine(photo, conf=lowest, scale=scale)
    found = model.counted(every) if conf is None else every[every.scores >= conf]
    counts = np.bincount(found.class_ids, minlength=len(model.names)).tolist()
    return {
        "scale": scale,
        "unfamiliar": is_unfamiliar,
        "total": len(found),
        "counts": dict(zip(model.names, counts, strict=True)),
        "detections": as_objects(found, model.names),
        "faint": as_objects(every[len(found) :], model.names) if has_faint else None,
    }


def weeds_in(
    photo: PhotoFile, mapper: WeedMapper, scale: float | None, has_mask: bool
) -> dict[str, Any]:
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
