"""`weeds`: map photos, footage and mosaics, and write the results."""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2

from fieldlens.core.arrays import Pixels
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.parallel import usable_cores
from fieldlens.core.tags import capture_time, gps_position
from fieldlens.footage import Footage, Frame, map_frames
from fieldlens.jobs.remote import PhotoResult, PhotoStep
from fieldlens.jobs.runner import FrameResult, run_job
from fieldlens.jobs.sources import MAPS, MASKS, PICTURES, Source, Sources, open_sources
from fieldlens.jobs.weed_tables import COVER, LINES, PLACES, SPRAY, WEEDS, Record, Tables, record_of
from fieldlens.runtime.predictor import DetectorLike, Predictor
from fieldlens.weed_maps import WeedMap, WeedMapper
from fieldlens.weed_maps.overlay import draw_weeds

if TYPE_CHECKING:
    from fieldlens.jobs.survey import Survey

MAX_CELLS_A_SIDE = 256

_JOB = "weeds", 2
"""The number rises when what a stopped job had mapped can no longer be used."""


@dataclass
class WeedBatch:
    """What `weeds` did. Each frame of a video counts as an image."""

    out: Path
    images: int = 0
    weeds: int = 0
    without_crop: int = 0
    """Images with weeds and no crop: gaps in a row, or fallow."""
    cover_sum: float = 0.0
    unknown_cover_sum: float = 0.0
    unknown: Counter[str] = field(default_factory=Counter)
    """Images with unknown vegetation, by the reason."""
    unreadable: list[str] = field(default_factory=list)

    def add(self, cover: Mapping[str, Any]) -> None:
        self.images += 1
        self.weeds += cover["weeds"]
        self.without_crop += bool(cover["weeds"]) and not cover["crops"]
        self.cover_sum += cover["weed_cover"]
        self.unknown_cover_sum += cover["unknown_cover"]
        if reason := cover["unknown_reason"]:
            self.unknown[reason] += 1


def weeds(
    sources: Source | Iterable[Source],
    model: DetectorLike,
    out: PathLike,
    *,
    mm_per_px: float | None = None,
    nozzles: int | None = None,
    rows: int = 1,
    masks: bool | None = None,
    pictures: bool | None = None,
    frames: bool = False,
    seconds: float | None = None,
    cell: float = 1.0,
    on_line: Callable[[str], None] | None = None,
    **mapping: Any,
) -> WeedBatch:
    """Write `weeds.csv`, `cover.csv`, `frames.jsonl`, `masks/`, `pictures/`, and any maps or grid.

    `mapping` has the options of `WeedMapper`; `frames`, `seconds`, `cell` and `on_line` are as for
    `detect`. `masks` and `pictures` are written by default, except for a live source. A file that
    cannot be read is reported, and does not stop the rest. The same call resumes a stopped job.
    """
    _check_options(mm_per_px, nozzles, rows)
    found = open_sources(sources, as_frames=frames, seconds=seconds)
    wishes = {MASKS: masks, PICTURES: pictures}
    drawn = [folder for folder, wish in wishes.items() if found.draws(wish)]
    mapper, grid = WeedMapper(model, **mapping), (nozzles, rows) if nozzles else None
    options = _JOB, mm_per_px, grid, drawn, cell, sorted(mapping.items())
    batch = WeedBatch(Path(out))
    task = _WeedTask(mapper, found, mm_per_px, grid, drawn, options, on_line, batch)
    batch.unreadable = run_job(task, found, out, cell)
    return batch


def _check_options(mm_per_px: float | None, nozzles: int | None, rows: int) -> None:
    if not (mm_per_px is None or 0 < mm_per_px < math.inf):
        raise InputError(f"mm-per-px must be above 0, not {mm_per_px}")
    sides = 1 if nozzles is None else nozzles, rows
    if (nozzles is None and rows != 1) or not all(0 < n <= MAX_CELLS_A_SIDE for n in sides):
        raise InputError(
            f"a grid needs --nozzles, and has from 1 to {MAX_CELLS_A_SIDE} cells a side"
        )


@dataclass
class _WeedTask:
    mapper: WeedMapper
    sources: Sources
    mm_per_px: float | None
    grid: tuple[int, int] | None
    drawn: Sequence[str]
    options: object
    on_line: Callable[[str], None] | None
    batch: WeedBatch

    command = "weeds"
    results: Sequence[str] = WEEDS, COVER, SPRAY, LINES, PLACES, MASKS, PICTURES, MAPS
    map_ending = "-weeds"
    map_bands: Sequence[str] = ("weed cover",)

    def __post_init__(self) -> None:
        self.predictor, self.workers = self.mapper.predictor, usable_cores()
        self.on_photo: PhotoStep = self._map_photo

    def writing(self, output: OutputFolder) -> Tables:
        has_mm, has_grid = bool(self.mm_per_px), bool(self.grid)
        self._tables = Tables(output, self.sources, has_mm, has_grid, self.on_line)
        return self._tables

    def add_photo(self, name: str, _path: Path, record: Any) -> None:
        self._add(name, Record(*record))

    def add_footage(self, name: str, footage: Footage) -> Generator[FrameResult, None, None]:
        def describe(job: tuple[Frame, WeedMap]) -> tuple[Record, FrameResult]:
            frame, found = job
            record, picture, mask = self._describe(frame.image, found)
            record = record._replace(captured=frame.captured, seconds=frame.seconds)
            return record, FrameResult(frame, name, picture, mask)

        each = partial(map_frames, footage=footage)
        maps = self.mapper.follow(((frame, frame.image) for frame in footage), each)
        for record, result in each(describe, maps):
            self._add(result.frame.name_in(name), record)
            yield result

    def add_mosaic(self, name: str, survey: "Survey") -> None:
        from fieldlens.jobs.weed_mosaic import MosaicWeeds

        found = MosaicWeeds(survey, self.mapper, self.mm_per_px)
        for row in found:
            self._tables.add_weed(name, row)
        self._tables.add_cover(name, found.cover())
        self.batch.add(found.cover())

    def _map_photo(self, _: Predictor, photo: PhotoFile) -> PhotoResult:
        record, picture, mask = self._describe(photo.pixels(), self.mapper(photo))
        files = {MASKS: mask} if mask else {}
        if picture is not None:
            files[PICTURES] = encode_jpeg(picture)
        record = record._replace(captured=capture_time(photo), position=gps_position(photo))
        return PhotoResult(record, files)

    def _describe(
        self, image: Pixels, found: WeedMap
    ) -> tuple[Record, Pixels | None, bytes | None]:
        """With its picture and its mask as a PNG, if those are wanted."""
        grid = found.spray_grid(*self.grid) if self.grid else None
        picture = mask = None
        if PICTURES in self.drawn:
            picture = draw_weeds(image, found, grid.spray if grid else None)
        if MASKS in self.drawn:
            mask = cv2.imencode(".png", found.mask)[1].tobytes()
        return record_of(found, grid, self.mm_per_px), picture, mask

    def _add(self, name: str, record: Record) -> None:
        self._tables.add(name, record)
        self.batch.add(record.cover)
