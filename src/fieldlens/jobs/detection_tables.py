"""Detections as rows, as lines of JSON, and as points where the photos were taken."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fieldlens.core.arrays import Indices, Size
from fieldlens.core.detections import Detections
from fieldlens.core.output_folder import OutputFolder
from fieldlens.jobs.sources import Sources
from fieldlens.jobs.table_files import TableFiles
from fieldlens.runtime.model import Findings

DETECTIONS, COUNTS, PLACES = "detections.csv", "counts.csv", "counts.geojson"
PHOTOS = "photos.csv"
BOX_COLUMNS = "class", "score", "x1", "y1", "x2", "y2"

_ROWS_AT_ONCE = 10_000


class Tables(TableFiles):
    def __init__(
        self,
        output: OutputFolder,
        sources: Sources,
        names: Sequence[str],
        on_line: Callable[[str], None] | None,
    ) -> None:
        self._names, self._on_line = names, on_line
        self._has_tracks = bool(sources.footage)
        columns = (*BOX_COLUMNS, "track") if self._has_tracks else BOX_COLUMNS
        headers = {DETECTIONS: ["image", *columns], COUNTS: ["image", "total", *names]}
        headers[PHOTOS] = ["image", "scale", "unfamiliar"]
        output.claim(headers)
        super().__init__(output, headers, PLACES, is_live=sources.is_live)

    def add(
        self, name: str, findings: Findings, position: Sequence[float] | None = None
    ) -> Indices:
        """Gives the count of each class."""
        found, scale, is_unfamiliar = findings
        mark = None if is_unfamiliar is None else int(is_unfamiliar)
        self.add_row(PHOTOS, [name, scale and f"{scale:.4g}", mark])
        for start in range(0, len(found), _ROWS_AT_ONCE):  # a mosaic may have millions
            for one in as_objects(found[start : start + _ROWS_AT_ONCE], self._names):
                corners = (f"{one[key]:.2f}" for key in BOX_COLUMNS[2:])
                row = [name, one["class"], f"{one['score']:.4f}", *corners]
                self.add_row(DETECTIONS, [*row, one.get("track")] if self._has_tracks else row)
        counts = np.bincount(found.class_ids, minlength=len(self._names))
        self.add_row(COUNTS, [name, counts.sum(), *counts])
        if position:
            by_class = {f"count_{n}": c for n, c in zip(self._names, counts.tolist(), strict=True)}
            self.add_place(position, {"image": name, "total": int(counts.sum()), **by_class})
        return counts

    def print_line(
        self, name: str, size: Size, findings: Findings, captured: str | None, seconds: float | None
    ) -> None:
        if not self._on_line:
            return
        line = {
            "image": name,
            "captured": captured,
            "seconds": None if seconds is None else round(seconds, 3),
            "width": size[0],
            "height": size[1],
            "unfamiliar": findings.is_unfamiliar,
            "detections": as_objects(findings.detections, self._names),
        }
        self._on_line(json.dumps(line))


def as_objects(found: Detections, names: Sequence[str]) -> list[dict[str, Any]]:
    """For JSON, with the keys that the CSV has."""
    keys, (boxes, scores, class_ids) = (*BOX_COLUMNS, "track"), found.as_lists()
    rows = [
        [names[class_id], round(score, 4), *(round(x, 2) for x in box)]
        for box, score, class_id in zip(boxes, scores, class_ids, strict=True)
    ]
    if found.ids is not None:
        rows = [[*row, track] for row, track in zip(rows, found.ids.tolist(), strict=True)]
    return [dict(zip(keys, row, strict=False)) for row in rows]
