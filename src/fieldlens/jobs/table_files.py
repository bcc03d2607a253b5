"""The text files that a job adds to, image by image."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, TextIO

from fieldlens.core.files import csv_rows
from fieldlens.core.output_folder import OutputFolder
from fieldlens.maps.geojson import AddPoint, geojson_points


class _Files(NamedTuple):
    tables: dict[str, Callable[[Iterable[object]], None]]
    add_place: AddPoint
    lines: TextIO | None


class TableFiles(ExitStack):
    """CSVs with these `headers`, a GeoJSON file of `places`, and perhaps one of JSON `lines`.

    An earlier job's go when the first result comes, so a source that cannot be opened costs
    nothing. The new ones appear when the job is complete, but those of a live source grow in place.
    """

    def __init__(
        self,
        output: OutputFolder,
        headers: Mapping[str, Sequence[str]],
        places: str,
        lines: str | None = None,
        *,
        is_live: bool,
    ) -> None:
        super().__init__()
        self._output, self._headers, self._places, self._lines = output, headers, places, lines
        self._is_live = is_live

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        if error is None:
            _ = self._files  # a job with no result still has its headers
        return super().__exit__(kind, error, traceback)

    def add_row(self, table: str, row: Iterable[object]) -> None:
        self._files.tables[table](row)

    def add_place(self, position: Sequence[float], properties: Mapping[str, object]) -> None:
        self._files.add_place(position, properties)

    def add_line(self, line: str) -> None:
        print(line, file=self._files.lines)

    @cached_property
    def _files(self) -> _Files:
        self._output.remove(self._output.replaces)
        tables = {
            name: self.enter_context(csv_rows(self._path(name), header))
            for name, header in self._headers.items()
        }
        places = geojson_points(self._output.draft(self._places), keeps_empty=False)
        lines = None
        if self._lines:
            lines = self.enter_context(self._path(self._lines).open("w", encoding="utf-8"))
        return _Files(tables, self.enter_context(places), lines)

    def _path(self, name: str) -> Path:
        return self._output.in_place(name) if self._is_live else self._output.draft(name)
