"""What `detect`, `weeds`, `count` and `explain` wrote up to version 0.4.0, which kept no manifest.

Such a file is known by how it begins, and by not having been saved since its job ended.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from fieldlens.core.files import walk_files
from fieldlens.core.journal import FILE as JOURNAL

_MAIN_FILES = {"detect": "detections.csv", "weeds": "weeds.csv", "count": "count.json"}

_BOM = "\ufeff"
_GEOJSON = re.escape('{"type": "FeatureCollection", "generator": "fieldlens"')
_BEGINNINGS = {
    "detect": {
        "detections.csv": f"{_BOM}image,class,score,x1,y1,x2,y2",
        "counts.csv": f"{_BOM}image,total,",
        "counts.geojson": _GEOJSON,
    },
    "weeds": {
        "weeds.csv": f"{_BOM}image,x,y,x1,y1,x2,y2,area,target_x,target_y,crop_distance",
        "cover.csv": f"{_BOM}image,weeds,crops,weed_cover,crop_cover",
        "spray.csv": f"{_BOM}image,row,nozzle,weed_share,has_crop,spray",
        "frames.jsonl": '{"image": ',
        "cover.geojson": _GEOJSON,
    },
    "count": {
        "count.json": r'{"complete": false}$|{\n "total": \d+,\n "classes": ',
        "objects.csv": f"{_BOM}track,class,score,first_frame,last_frame,sightings",
        "tracks.csv": f"{_BOM}frame,seconds,track,class,score,x1,y1,x2,y2",
    },
}
_SLACK_SECONDS = 60
_JPEG_QUALITY, _JPEG_FRAME_MARKER = 88, b"\xff\xc0"
_MP4_BEGINNING = b"\x00\x00\x00\x1cftypisom\x00\x00\x02\x00isomiso2mp41"
_WEED = 1


def unlisted_files(folder: Path, command: str) -> list[str]:
    if command == "explain":
        return [path.name for path in folder.glob("*.heat.jpg") if _is_drawn(path)]
    if command not in _MAIN_FILES or not (folder / _MAIN_FILES[command]).exists():
        return []
    journal = list(folder.glob(f"{JOURNAL}*"))
    tables = [
        folder / name
        for name, beginning in _BEGINNINGS[command].items()
        if _begins_with(folder / name, beginning, may_be_empty=bool(journal))
    ]
    if folder / _MAIN_FILES[command] not in tables:
        return []
    ended = max([min(map(_modified, tables)), *map(_modified, journal)])
    if command == "count":
        files = [*tables, *filter(_is_drawn, folder.glob("counted.mp4"))]
    else:
        files = [*tables, *filter(_is_drawn, walk_files(folder / "pictures")), *_maps(folder)]
    if folder / "cover.csv" in tables:
        files += _masks(folder)
    unchanged = (path for path in files if _modified(path) <= ended + _SLACK_SECONDS)
    return [path.relative_to(folder).as_posix() for path in unchanged]


def _begins_with(path: Path, pattern: str, may_be_empty: bool = False) -> bool:
    """A job that was killed may have written nothing yet."""
    if not path.is_file():
        return False
    text = _head(path).decode(errors="replace")
    return bool(re.match(pattern, text)) or (may_be_empty and not text)


def _is_drawn(path: Path) -> bool:
    """A drawn JPEG has no tags, and the quantisation tables of one unusual quality."""
    pixel = np.zeros((1, 1, 3), np.uint8)
    jpeg = cv2.imencode(".jpg", pixel, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
    return _head(path).startswith((jpeg.partition(_JPEG_FRAME_MARKER)[0], _MP4_BEGINNING))


def _maps(folder: Path) -> Iterator[Path]:
    for points in (folder / "maps").rglob("*.geojson"):
        raster = points.with_name(f"{points.stem}-density.tif")
        if _begins_with(points, _GEOJSON) and raster.is_file():
            yield from (points, raster)


def _masks(folder: Path) -> list[Path]:
    """All since the first image's, provided that this has the weed cover which the table gives."""
    with (folder / "cover.csv").open(encoding="utf-8-sig", errors="replace", newline="") as file:
        row = next(csv.DictReader(file), None)
    if not row:
        return []
    first = (folder / "masks" / row["image"]).with_suffix(".png")
    if not first.is_file():
        return []
    mask = cv2.imdecode(np.fromfile(first, np.uint8), cv2.IMREAD_UNCHANGED)
    if mask is None or str(round(float(np.mean(mask == _WEED)), 6)) != row["weed_cover"]:
        return []
    began = _modified(first) - _SLACK_SECONDS
    return [path for path in (folder / "masks").rglob("*.png") if _modified(path) >= began]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _modified(path: Path) -> float:
    return path.stat().st_mtime
