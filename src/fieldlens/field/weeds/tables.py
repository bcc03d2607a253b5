"""The files that have a row or a line for each image's weeds."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fieldlens.core.files import csv_rows
from fieldlens.field.maps.geojson import geojson_points
from fieldlens.field.weeds import records
from fieldlens.field.weeds.records import Record, Row

WEEDS = "weeds.csv"


class Tables(ExitStack):
    def __init__(
        self,
        out: Path,
        has_mm: bool,
        has_grid: bool,
        has_tracks: bool,
        on_line: Callable[[str], None] | None,
    ) -> None:
        super().__init__()
        self._columns = records.WEED_COLUMNS + records.MM_COLUMNS * has_mm
        self._has_tracks, self._on_line = has_tracks, on_line
        header = "image", *self._columns, *["track"] * has_tracks
        self._add_weed = self.enter_context(csv_rows(out / WEEDS, header))
        self._add_cover = self.enter_context(csv_rows(out / "cover.csv", records.COVER_COLUMNS))
        self._add_place = self.enter_context(
            geojson_points(out / "cover.geojson", keeps_empty=False)
        )
        self._lines = self.enter_context((out / "frames.jsonl").open("w", encoding="utf-8"))
        (out / "spray.csv").unlink(missing_ok=True)  # an earlier grid must not outlive its weeds
        if has_grid:
            self._add_cell = self.enter_context(csv_rows(out / "spray.csv", records.SPRAY_COLUMNS))

    def add(self, record: Record) -> None:
        ids: Sequence[int | None] = record.ids or [None] * len(record.rows)
        name, weeds = record.cover["image"], list(zip(record.rows, ids, strict=True))
        content = record.cover | {
            "captured": record.captured,
            "seconds": None if record.seconds is None else round(record.seconds, 3),
            "weeds": [dict(zip(self._columns, row, strict=True), track=n) for row, n in weeds],
            "crops": record.crops,
        }
        line = json.dumps(content | ({"spray": record.spray} if record.spray else {}))
        if self._on_line:
            self._on_line(line)
        print(line, file=self._lines)
        for row, track in weeds:
            self.add_weed(name, row, track)
        self.add_cover(record.cover)
        for cell in record.cells:
            self._add_cell([name, *cell])
        if record.position:
            self._add_place(record.position, record.cover)

    def add_weed(self, name: str, row: Row, track: int | None = None) -> None:
        self._add_weed([name, *row, *[track] * self._has_tracks])

    def add_cover(self, cover: Mapping[str, Any]) -> None:
        self._add_cover(cover.values())
