"""`weeds`: map photos, footage and mosaics, and write the results."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from fieldlens.core.arrays import Pixels
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike
from fieldlens.core.images import encode_jpeg
from fieldlens.core.journal import Journal, key_of
from fieldlens.core.output_folder import OutputFolder
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.core.tags import capture_time, gps_position
from fieldlens.datasets.writing import with_suffix
from fieldlens.field.finder import DetectorLike, identify
from fieldlens.field.footage import Footage, Frame, VideoWriter, map_frames, until_stopped
from fieldlens.field.media_files import open_photo
from fieldlens.field.sources import Source, Sources, open_sources
from fieldlens.field.weeds.mapper import WeedMapper
from fieldlens.field.weeds.records import Record, draw_weeds, record_of
from fieldlens.field.weeds.tables import COVER, LINES, PLACES, SPRAY, WEEDS, Tables
from fieldlens.field.weeds.weed_map import WeedMap

log = logging.getLogger(__name__)

MAX_CELLS_A_SIDE = 256

_JOB = "weeds", 2
"""The number rises when what a stopped job had mapped can no longer be used."""
_RESULTS = WEEDS, COVER, SPRAY, LINES, PLACES, "masks", "pictures", "maps"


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

    def skip(self, error: InputError) -> None:
        log.warning("%s", error)
        self.unreadable.append(str(error))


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
    masks, pictures = (not found.is_live if wish is None else wish for wish in (masks, pictures))
    mapper, grid = WeedMapper(model, **mapping), (nozzles, rows) if nozzles else None
    options = _JOB, mm_per_px, grid, masks, pictures, cell, sorted(mapping.items())

    with (
        OutputFolder(out, "weeds", replaces=_RESULTS) as output,
        Tables(output, found, bool(mm_per_px), bool(grid), on_line) as tables,
    ):
        output.protect(found.paths)
        drawn = found.claim_pictures(output) if pictures else {}
        masked = _claim_masks(output, found) if masks else {}
        maps = found.claim_maps(output, cell, "-weeds")
        journal = output.open_journal(identify(mapper.finder.detector), options)
        batch = WeedBatch(output.path)
        job = _Job(mapper, mm_per_px, grid, output, masked, drawn, journal, tables, batch)
        if found.photos:
            job.map_photos(found.photos)
        for name, footage in found.footage.items():
            job.map_footage(name, footage)
        for name, path in found.mosaics.items():
            job.map_mosaic(name, path, output.draft(maps[name]), cell)
    return batch


def _claim_masks(output: OutputFolder, sources: Sources) -> dict[str, str]:
    """For each photo the name of its mask, and for each video that of a folder of masks."""
    files = [f"masks/{file}" for file in with_suffix(list(sources.photos), ".png")]
    folders = ["masks/live" if sources.is_live else f"masks/{name}" for name in sources.footage]
    output.claim_folder("masks")
    output.claim([*files, *(name for folder in folders for name in output.names_in(folder))])
    return dict(zip([*sources.photos, *sources.footage], [*files, *folders], strict=True))


def _check_options(mm_per_px: float | None, nozzles: int | None, rows: int) -> None:
    if not (mm_per_px is None or 0 < mm_per_px < math.inf):
        raise InputError(f"mm-per-px must be above 0, not {mm_per_px}")
    sides = 1 if nozzles is None else nozzles, rows
    if (nozzles is None and rows != 1) or not all(0 < n <= MAX_CELLS_A_SIDE for n in sides):
        raise InputError(
            f"a grid needs --nozzles, and has from 1 to {MAX_CELLS_A_SIDE} cells a side"
        )


@dataclass(frozen=True)
class _Job:
    """Crops are found in order, since a video remembers them and a model its scale."""

    mapper: WeedMapper
    mm_per_px: float | None
    grid: tuple[int, int] | None
    output: OutputFolder
    masks: Mapping[str, str]
    pictures: Mapping[str, str]
    """These two give the name of each source's file, if such files are written."""
    journal: Journal
    tables: Tables
    batch: WeedBatch

    def map_photos(self, photos: Mapping[str, Path]) -> None:
        def prepare() -> Iterator[tuple[str, Any]]:
            for name, path in photos.items():
                files = [names[name] for names in (self.masks, self.pictures) if names]
                try:
                    photo, key = open_photo(path), key_of(path, name, *files)
                    done = self.journal.get(key)
                    if done and all(map(self.output.keep, files)):
                        self.mapper.finder.scale_for(photo)  # the rest get the same scale
                        yield key, Record(*done)
                    else:
                        yield key, (name, photo, self.mapper.finder(photo.pixels()))
                except InputError as error:
                    self.batch.skip(error)

        def finish(job: tuple[str, Any]) -> tuple[str, Record]:
            if isinstance(job[1], Record):
                return job
            name, photo, seen = job[1]
            found = self.mapper.around(photo.pixels(), seen)
            record, picture = self._describe(name, self.masks.get(name), photo.pixels(), found)
            if picture is not None:
                self.output.write(self.pictures[name], encode_jpeg(picture))
            return job[0], record._replace(
                captured=capture_time(photo), position=gps_position(photo)
            )

        with progress_bar("mapping") as advance:
            for done, (key, record) in enumerate(map_ahead(finish, prepare(), usable_cores()), 1):
                self.journal.put(key, record)
                self._add(record)
                advance(done / len(photos), f"{done} of {len(photos)}")

    def map_footage(self, name: str, footage: Footage) -> None:
        def finish(job: tuple[Frame, WeedMap]) -> tuple[Frame, Record, Pixels | None]:
            frame, found = job
            mask = f"{frame.name_in(self.masks[name])}.png" if self.masks else None
            record, picture = self._describe(frame.name_in(name), mask, frame.image, found)
            return frame, record._replace(captured=frame.captured, seconds=frame.seconds), picture

        each = partial(map_frames, footage=footage)
        maps = self.mapper.follow(((frame, frame.image) for frame in footage), each)
        with ExitStack() as opened, until_stopped(footage):
            advance = opened.enter_context(progress_bar("mapping"))
            if self.pictures:
                film = self.output.draft(self.pictures[name])
                writer = opened.enter_context(closing(VideoWriter(film, footage)))
            try:
                for frame, record, picture in each(finish, maps):
                    self._add(record)
                    if picture is not None:
                        writer.write(picture)
                    advance(frame.progress, name)
            except InputError as error:
                if footage.is_live:
                    raise
                self.batch.skip(error)

    def map_mosaic(self, name: str, path: Path, stem: Path, cell: float) -> None:
        from fieldlens.field.maps.mosaic import open_mosaic
        from fieldlens.field.maps.survey import Survey
        from fieldlens.field.weeds.mosaics import MosaicWeeds

        try:
            with open_mosaic(path) as mosaic:
                survey = Survey(mosaic, self.mapper.finder, stem, cell, ["weed cover"])
                found = MosaicWeeds(survey, self.mapper, self.journal, self.mm_per_px)
                for row in found:
                    self.tables.add_weed(name, row)
        except InputError as error:
            self.batch.skip(error)
        else:
            cover = found.cover(name)
            self.tables.add_cover(cover)
            self.batch.add(cover)

    def _describe(
        self, name: str, mask: str | None, image: Pixels, found: WeedMap
    ) -> tuple[Record, Pixels | None]:
        grid = found.spray_grid(*self.grid) if self.grid else None
        if mask:
            self.output.write(mask, cv2.imencode(".png", found.mask)[1].tobytes())
        picture = draw_weeds(image, found, grid.spray if grid else None) if self.pictures else None
        return record_of(name, found, grid, self.mm_per_px), picture

    def _add(self, record: Record) -> None:
        self.tables.add(record)
        self.batch.add(record.cover)
