"""Points in WGS 84, written as they come."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

from fieldlens.core.errors import InputError
from fieldlens.core.files import replacing

AddPoint = Callable[[Sequence[float], Mapping[str, object]], None]

_HEAD = '{"type": "FeatureCollection", "generator": "fieldlens", "features": ['
_DECIMALS = 8
"""About a millimetre."""


@contextmanager
def geojson_points(path: Path, keeps_empty: bool = True) -> Iterator[AddPoint]:
    """Give a function that adds a longitude and latitude with its properties.

    A file that someone else wrote, or edited in QGIS, is neither replaced nor removed.
    """
    count = 0
    with ExitStack() as opened:

        @cache
        def file() -> TextIO:
            if path.exists() and not _is_ours(path):
                raise InputError(f"{path}: would be replaced, and is not ours; move it")
            draft = opened.enter_context(replacing(path))
            text = opened.enter_context(draft.open("w", encoding="utf-8"))
            text.write(_HEAD)
            return text

        def add(position: Sequence[float], properties: Mapping[str, object]) -> None:
            nonlocal count
            point = {"type": "Point", "coordinates": [round(x, _DECIMALS) for x in position]}
            feature = {"type": "Feature", "geometry": point, "properties": properties}
            file().write(f"{',' * bool(count)}\n{json.dumps(feature)}")
            count += 1

        yield add
        if count or keeps_empty:
            file().write("\n]}\n")
        elif path.exists() and _is_ours(path):
            path.unlink()


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEAD)) == _HEAD.encode()
