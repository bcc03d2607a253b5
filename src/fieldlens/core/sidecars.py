"""The files beside an image that place it on the earth, as GIS programs write them."""

from pathlib import Path

GEO_SUFFIXES = {".tif": "GTiff", ".tiff": "GTiff", ".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
"""The images that may be mosaics, with GDAL's name for each format."""


def world_file(image: Path) -> Path | None:
    suffix = image.suffix.lower()
    return _beside(image, f"{suffix[:2]}{suffix[-1]}w", f"{suffix}w", ".wld")


def projection_file(image: Path) -> Path | None:
    return _beside(image, ".prj")


def auxiliary_content(image: Path) -> bytes:
    """That of its `.aux.xml`, which often holds only statistics. Empty if there is none."""
    path = image.with_name(f"{image.name}.aux.xml")
    return path.read_bytes() if path.is_file() else b""


def _beside(image: Path, *suffixes: str) -> Path | None:
    paths = (image.with_suffix(cased) for suffix in suffixes for cased in (suffix, suffix.upper()))
    return next((path for path in paths if path.is_file()), None)
