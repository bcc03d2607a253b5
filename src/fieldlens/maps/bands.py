"""Which bands of a raster are red, green, blue and alpha. Bands are numbered from 1."""

import re
from pathlib import Path
from typing import Any

from fieldlens.core.errors import InputError

_RGB = "red", "green", "blue"
_OTHER_LIGHT = re.compile(r"edge|infra|coastal|thermal|\b(nir|re|swir|lwir)\b")
_SHORT_NAMES = {"r": "red", "g": "green", "b": "blue", "红": "red", "绿": "green", "蓝": "blue"}


def colour_bands(raster: Any, path: Path) -> list[int]:
    """Names come first, since GDAL marks any three bands of bytes as RGB unless told otherwise."""
    names = [_meaning(description) for description in raster.descriptions]
    marks = [colour.name for colour in raster.colorinterp]
    merged = [name or mark for name, mark in zip(names, marks, strict=True)]
    for meanings in (names, merged):
        if set(_RGB) <= set(meanings):
            return [meanings.index(colour) + 1 for colour in _RGB]
    is_unnamed = set(merged[:3]) <= {"gray", "undefined"}
    if is_unnamed and raster.count - merged.count("alpha") in (3, 4):
        return [1, 2, 3]
    shown = [text or mark for text, mark in zip(raster.descriptions, marks, strict=True)]
    raise InputError(
        f"{path}: cannot tell red, green and blue among its bands ({', '.join(shown)}); "
        f"export it as 8-bit RGB"
    )


def alpha_band(raster: Any) -> int | None:
    bands = zip(raster.indexes, raster.descriptions, raster.colorinterp, strict=True)
    for number, description, colour in bands:
        if (_meaning(description) or colour.name) == "alpha":
            return number
    return None


def _meaning(description: str | None) -> str | None:
    """Of a name such as "Band 3 (Red)" or "Red edge 717"; None for one that says nothing."""
    text = (description or "").strip().casefold()
    words = re.findall(r"[a-z]+", text)
    if _OTHER_LIGHT.search(" ".join(words)):
        return "other"
    return next((word for word in words if word in (*_RGB, "alpha")), _SHORT_NAMES.get(text))
