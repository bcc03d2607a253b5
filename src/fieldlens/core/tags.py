"""When and where a picture was taken, from its tags."""

import logging
import math
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from fieldlens.core import sidecars
from fieldlens.core.images import PhotoFile

log = logging.getLogger(__name__)

_PIXEL_SCALE, _TRANSFORMATION, _GEO_KEY_DIRECTORY = 33550, 34264, 34735


def capture_time(photo: PhotoFile) -> str | None:
    """ISO 8601, with a time zone if the camera gave one."""
    tags = photo.tags(IFD.Exif)
    stamp, fraction, zone = (
        _text(tags.get(tag))
        for tag in (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal)
    )
    zone = zone.strip(": ")  # an unknown one is written as blanks around a colon
    pattern = "%Y:%m:%d %H:%M:%S.%f%z" if zone else "%Y:%m:%d %H:%M:%S.%f"
    try:
        taken = datetime.strptime(f"{stamp}.{fraction[:6] or 0}{zone}", pattern)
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
    """Whether its tags, or the files beside it, give a pixel grid and a coordinate system.

    No pixels are read, so any size and any kind of pixel will do.
    """
    driver = sidecars.GEO_SUFFIXES.get(path.suffix.lower())
    if not driver:
        return False
    try:
        tags = _tiff_tags(path) if driver == "GTiff" else set()
        notes = sidecars.auxiliary_content(path)
        has_grid = bool(tags & {_PIXEL_SCALE, _TRANSFORMATION}) or b"<GeoTransform>" in notes
        if not (has_grid or sidecars.world_file(path)):
            return False
        if _GEO_KEY_DIRECTORY in tags or b"<SRS" in notes or sidecars.projection_file(path):
            return True
    except OSError:
        return False  # reading it as a photo will say why
    log.warning(
        f"{path}: has map coordinates but no coordinate system, so it is taken for a photo; "
        f"for maps, put {path.stem}.prj beside it"
    )
    return False


def _tiff_tags(path: Path) -> set[int]:
    with path.open("rb") as file:
        header = file.read(16)
        if len(header) < 16 or header[:4] not in PREFIXES:
            return set()
        tags = ImageFileDirectory_v2(header if b"+" in header[:4] else header[:8])  # BigTIFF
        if not tags.next < path.stat().st_size:
            return set()
        file.seek(tags.next)
        tags.load(file)
    return set(tags)


def _degrees(parts: Any, hemisphere: object, signs: dict[str, int]) -> float:
    """NaN where they cannot be read."""
    if not (isinstance(parts, tuple) and parts):
        return math.nan
    size = sum(float(part) / 60**place for place, part in enumerate(parts))
    return size * signs.get(_text(hemisphere).upper(), math.nan)


def _text(value: object) -> str:
    return value.strip("\0 ") if isinstance(value, str) else ""
