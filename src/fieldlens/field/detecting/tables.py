"""Detections as rows, as lines of JSON, and as points where the photos were taken."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fieldlens.core.arrays import Indices, Size
from fieldlens.core.detections import Detections
from fieldlens.core.files import csv_rows
from fieldlens.field.maps.geojson import geojson_points
from fieldlens.field.tracking import Tracks

DETECTIONS = "detections.csv"
BOX_COLUMNS = "class", "score", "x1", "y1", "x2", "y2"


class Tables(ExitStack):
    def __init__(
        self,
        out: Path,
        names: Sequence[str],
        has_tracks: bool,
        on_line: Callable[[str], None] | None,
    ) -> None:
        super().__init__()
        self._names, self._has_tracks, self._on_line = names, has_tracks, on_line
        columns = "image", *BOX_COLUMNS, *["track"] * has_tracks
        self._add_box = self.enter_context(csv_rows(out / DETECTIONS, columns))
        self._add_count = self.enter_context(
            csv_rows(out / "counts.csv", ["image", "total", *names])
        )
        self._add_place = self.enter_context(
            geojson_points(out / "counts.geojson", keeps_empty=False)
        )

    def add_boxes(self, name: str, found: Detections) -> Indices:
        """Gives the count of each class."""
        for one in as_objects(found, self._names):
            corners = (f"{one[key]:.2f}" for key in BOX_COLUMNS[2:])
            track = [one.get("track")] * self._has_tracks
            self._add_box([name, one["class"], f"{one['score']:.4f}", *corners, *track])
        return np.bincount(found.class_ids, minlength=len(self._names))

    def add_counts(
        self, name: str, counts: Indices, position: Sequence[float] | None = None
    ) -> None:
        self._add_count([name, counts.sum(), *counts])
        if position:
            by_class = {f"count_{n}": c for n, c in zip(self._names, counts.tolist(), strict=True)}
            self._add_place(position, {"image": name, "total": int(counts.sum()), **by_class})

    def print_line(
        self, name: str, size: Size, found: Detections, captured: str | None, seconds: float | None
    ) -> None:
        if not self._on_line:
            return
        line = {
            "image": name,
            "captured": captured,
            "seconds": None if seconds is None else round(seconds, 3),
            "width": size[0],
            "height": size[1],
            "detections": as_objects(found, self._names),
        }
        self._on_line(json.dumps(line))


def as_objects(found: Detections, names: Sequence[str]) -> list[dict[str, Any]]:
    """For JSON, with the keys that the CSV has."""
    keys, (boxes, scores, class_ids) = (*BOX_COLUMNS, "track"), found.as_lists()
    rows = [
        [names[class_id], round(score, 4), *(round(x, 2) for x in box)]
        for box, score, class_id in zip(boxes, scores, class_ids, strict=True)
    ]
    if isinstance(found, Tracks):
        rows = [[*row, track] for row, track in zip(rows, found.ids.tolist(), strict=True)]
    return [dict(zip(keys, row, strict=False)) for row in rows]
