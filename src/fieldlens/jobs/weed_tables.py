"""A weed map as rows of tables, and as a line of JSON."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fieldlens.core.output_folder import OutputFolder
from fieldlens.jobs.sources import Sources
from fieldlens.jobs.table_files import TableFiles
from fieldlens.weed_maps.weed_map import SprayGrid, WeedMap

WEEDS, COVER, SPRAY = "weeds.csv", "cover.csv", "spray.csv"
LINES, PLACES = "frames.jsonl", "cover.geojson"
WEED_COLUMNS = "x", "y", "x1", "y1", "x2", "y2", "area", "target_x", "target_y", "crop_distance"
MM_COLUMNS = "target_x_mm", "target_y_mm", "area_mm2", "crop_distance_mm"
COVER_COLUMNS = "weeds", "crops", "weed_cover", "crop_cover", "unknown_cover", "unknown_reason"
SPRAY_COLUMNS = "image", "row", "nozzle", "weed_share", "has_crop", "spray", "has_unknown"

Row: TypeAlias = list[float | None]


class Record(NamedTuple):
    """All that the tables say of one image, in what JSON holds."""

    cover: dict[str, Any]
    rows: list[Row]
    crops: list[list[float]]
    cells: list[list[object]]
    spray: list[list[int]]
    captured: str | None = None
    position: Sequence[float] | None = None
    seconds: float | None = None
    ids: list[int] | None = None


def record_of(found: WeedMap, grid: SprayGrid | None, mm_per_px: float | None) -> Record:
    shares = found.weed_cover, found.crop_cover, found.unknown_cover
    return Record(
        cover_of(len(found), len(found.crops), shares, found.unknown_reason),
        weed_rows(found, mm_per_px),
        found.crops.xyxy.astype(float).round(2).tolist(),
        _cell_rows(grid) if grid else [],
        grid.spray.astype(int).tolist() if grid else [],
        ids=None if found.ids is None else found.ids.tolist(),
    )


def cover_of(
    weeds: int, crops: int, shares: Sequence[float], unknown_reason: str | None
) -> dict[str, Any]:
    values = weeds, crops, *(round(float(share), 6) for share in shares), unknown_reason
    return dict(zip(COVER_COLUMNS, values, strict=True))


def _cell_rows(grid: SprayGrid) -> list[list[object]]:
    flags = grid.has_crop, grid.spray, grid.has_unknown
    return [
        [*at, f"{grid.weed_share[at]:.6f}", *(int(flag[at]) for flag in flags)]
        for at in np.ndindex(*grid.spray.shape)
    ]


def weed_rows(found: WeedMap, mm_per_px: float | None, origin: Sequence[int] = (0, 0)) -> list[Row]:
    """A distance is None where there is no crop."""
    targets, distances = found.targets + origin, found.crop_distances
    boxes = found.xyxy + np.tile(origin, 2)
    columns = [found.centroids + origin, boxes, found.areas, targets, distances]
    if mm := mm_per_px:
        columns += [targets * mm, found.areas * mm**2, distances * mm]
    rows = np.column_stack(columns).round(2).tolist()
    return [[None if math.isinf(x) else int(x) if x.is_integer() else x for x in r] for r in rows]


class Tables(TableFiles):
    def __init__(
        self,
        output: OutputFolder,
        sources: Sources,
        has_mm: bool,
        has_grid: bool,
        on_line: Callable[[str], None] | None,
    ) -> None:
        self._columns = WEED_COLUMNS + (MM_COLUMNS if has_mm else ())
        self._has_tracks, self._on_line = bool(sources.footage), on_line
        headers = {WEEDS: ["image", *self._columns], COVER: ["image", *COVER_COLUMNS]}
        if self._has_tracks:
            headers[WEEDS].append("track")
        if has_grid:
            headers[SPRAY] = list(SPRAY_COLUMNS)
        output.claim([*headers, LINES])
        super().__init__(output, headers, PLACES, LINES, is_live=sources.is_live)

    def add(self, name: str, record: Record) -> None:
        ids: Sequence[int | None] = record.ids or [None] * len(record.rows)
        cover, weeds = {"image": name, **record.cover}, list(zip(record.rows, ids, strict=True))
        content = cover | {
            "captured": record.captured,
            "seconds": None if record.seconds is None else round(record.seconds, 3),
            "weeds": [dict(zip(self._columns, row, strict=True), track=n) for row, n in weeds],
            "crops": record.crops,
        }
        line = json.dumps(content | ({"spray": record.spray} if record.spray else {}))
        if self._on_line:
            self._on_line(line)
        self.add_line(line)
        for row, track in weeds:
            self.add_weed(name, row, track)
        self.add_cover(name, record.cover)
        for cell in record.cells:
            self.add_row(SPRAY, [name, *cell])
        if record.position:
            self.add_place(record.position, cover)

    def add_weed(self, name: str, row: Row, track: int | None = None) -> None:
        self.add_row(WEEDS, [name, *row, track] if self._has_tracks else [name, *row])

    def add_cover(self, name: str, cover: Mapping[str, Any]) -> None:
        self.add_row(COVER, [name, *cover.values()])
