"""When and where a picture was taken, from its tags."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from fieldlens.core.images import PhotoFile

_GEO_KEY_DIRECTORY = 34735


def capture_time(photo: PhotoFile) -> str | None:
    """ISO 8601, with a time zone if the camera gave one."""
    tags = photo.tags(IFD.Exif)
    moment, fraction, zone = (
        _text(tags.get(tag))
        for tag in (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal)
    )
    zone = zone.strip(": ")  # an unknown one is written as blanks around a colon
    try:
        taken = datetime.strptime(
            f"{moment}.{fraction[:6] or 0}{zone}", "%Y:%m:%d %H:%M:%S.%f" + "%z" * bool(zone)
        )
    except ValueError:
        return None
    return taken.isoformat("T", "milliseconds")


def gps_position(photo: PhotoFile) -> tuple[float, float] | None:
    """Longitude and latitude, in degrees. A camera with no fix writes zeros, or marks them void."""
    tags = photo.tags(IFD.GPSInfo)
    east = _degrees(tags.get(GPS.GPSLongitude), tags.get(GPS.GPSLongitudeRef), {"E": 1, "W": -1})
    north = _degrees(tags.get(GPS.GPSLatitude), tags.get(GPS.GPSLatitudeRef), {"N": 1, "S": -1})
    has_fix = (east or north) and _text(tags.get(GPS.GPSStatus)) != "V"
    return (east, north) if has_fix and abs(east) <= 180 and abs(north) <= 90 else None


def is_georeferenced(path: Path) -> bool:
    """Whether it is a GeoTIFF. Only tags are read, so any size and any kind of pixel will do."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return False
    with path.open("rb") as file:
        header = file.read(16)
        if len(header) < 16 or header[:4] not in PREFIXES:
            return False
        tags = ImageFileDirectory_v2(header if b"+" in header[:4] else header[:8])  # BigTIFF
        if not tags.next < path.stat().st_size:
            return False
        file.seek(tags.next)
        tags.load(file)
    return _GEO_KEY_DIRECTORY in tags


def _degrees(parts: Any, hemisphere: object, signs: dict[str, int]) -> float:
    """NaN where they cannot be read."""
    if not (isinstance(parts, tuple) and parts):
        return math.nan
    size = sum(float(part) / 60**place for place, part in enumerate(parts))
    return size * signs.get(_text(hemisphere).upper(), math.nan)


def _text(value: object) -> str:
    return value.strip("\0 ") if isinstance(value, str) else ""
