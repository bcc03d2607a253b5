"""Points in WGS 84, written as they come."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from fieldlens.core.files import replacing

AddPoint = Callable[[Sequence[float], Mapping[str, object]], None]

_DECIMALS = 8
"""About a millimetre."""


@contextmanager
def geojson_points(path: Path, keeps_empty: bool = True) -> Iterator[AddPoint]:
    """Give a function that adds a longitude and latitude with its properties."""
    count = 0
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:

        def add(position: Sequence[float], properties: Mapping[str, object]) -> None:
            nonlocal count
            point = {"type": "Point", "coordinates": [round(x, _DECIMALS) for x in position]}
            feature = {"type": "Feature", "geometry": point, "properties": properties}
            file.write(f"{',' * bool(count)}\n{json.dumps(feature)}")
            count += 1

        file.write('{"type": "FeatureCollection", "features": [')
        yield add
        file.write("\n]}\n")
    if not (count or keeps_empty):
        path.unlink()
