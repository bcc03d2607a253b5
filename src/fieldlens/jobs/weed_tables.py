"""The files that have a row or a line for each image's weeds."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fieldlens.core.output_folder import OutputFolder
from fieldlens.jobs.sources import Sources
from fieldlens.jobs.table_files import TableFiles
from fieldlens.jobs.weed_records import (
    COVER_COLUMNS,
    MM_COLUMNS,
    SPRAY_COLUMNS,
    WEED_COLUMNS,
    Record,
    Row,
)

WEEDS, COVER, SPRAY = "weeds.csv", "cover.csv", "spray.csv"
LINES, PLACES = "frames.jsonl", "cover.geojson"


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
