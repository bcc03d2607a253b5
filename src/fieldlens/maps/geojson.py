"""Points in WGS 84, written as they come."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

from fieldlens.core.files import replacing

AddPoint = Callable[[Sequence[float], Mapping[str, object]], None]

_HEAD = '{"type": "FeatureCollection", "generator": "fieldlens", "features": ['
_DECIMALS = 8
"""About a millimetre."""


@contextmanager
def geojson_points(path: Path, keeps_empty: bool = True) -> Iterator[AddPoint]:
    """Give a function that adds a longitude and latitude with its properties.

    An error leaves no file.
    """
    count = 0
    with ExitStack() as opened:

        @cache
        def file() -> TextIO:
            draft = opened.enter_context(replacing(path))
            text = opened.enter_context(draft.open("w", encoding="utf-8"))
            text.write(_HEAD)
            return text

        def add(position: Sequence[float], properties: Mapping[str, object]) -> None:
            nonlocal count
            point = {"type": "Point", "coordinates": [round(x, _DECIMALS) for x in position]}
            feature = {"type": "Feature", "geometry": point, "properties": properties}
            separator = ",\n" if count else "\n"
            file().write(separator + json.dumps(feature))
            count += 1

        yield add
        if count or keeps_empty:
            file().write("\n]}\n")
