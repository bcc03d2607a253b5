"""`weeds`: map photos, footage and mosaics, and write the results."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2

from fieldlens.core.arrays import Floats, Pixels
from fieldlens.core.detections import Detections
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, make_folder, save_bytes
from fieldlens.core.images import PhotoFile, encode_jpeg
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.core.tags import capture_time, gps_position
from fieldlens.datasets.writing import with_suffix
from fieldlens.field.finder import DetectorLike
from fieldlens.field.footage import Footage, Frame, VideoWriter, map_frames, until_stopped
from fieldlens.field.journal import Journal, key_of, open_journal
from fieldlens.field.sources import Source, open_sources, protect_sources
from fieldlens.field.weeds.mapper import WeedMapper
from fieldlens.field.weeds.records import Record, cover_of, draw_weeds, record_of
from fieldlens.field.weeds.tables import WEEDS, Tables
from fieldlens.field.weeds.weed_map import WeedMap

log = logging.getLogger(__name__)

MAX_CELLS_A_SIDE = 256


@dataclass
class WeedBatch:
    """What `weeds` did. Each frame of a video counts as an image."""

    out: Path
    images: int = 0
    weeds: int = 0
    without_crop: int = 0
    """Images with weeds and no crop: a crop that the model missed there was called weed."""
    cover_sum: float = 0.0
    unreadable: list[str] = field(default_factory=list)

    def add(self, cover: Mapping[str, Any]) -> None:
        self.images += 1
        self.weeds += cover["weeds"]
        self.without_crop += bool(cover["weeds"]) and not cover["crops"]
        self.cover_sum += cover["weed_cover"]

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
    folder = Path(out)
    own = [(folder / name).resolve() for name in ("", "masks", "pictures", "maps")]
    found = open_sources(sources, own, finds_videos=True, as_frames=frames, seconds=seconds)
    masks, pictures = (not found.is_live if wish is None else wish for wish in (masks, pictures))
    for name in ["masks"] * masks + ["pictures"] * pictures:
        protect_sources(folder / name, found.paths, marker=folder / WEEDS)
    found.check_maps(folder / "maps", cell, marker=folder / WEEDS)
    mapper, grid = WeedMapper(model, **mapping), (nozzles, rows) if nozzles else None
    options = "weeds", mm_per_px, grid, masks, pictures, cell, sorted(mapping.items())

    make_folder(folder)
    with (
        open_journal(folder, mapper.finder.detector, options) as journal,
        Tables(folder, bool(mm_per_px), bool(grid), bool(found.footage), on_line) as tables,
    ):
        job = _Job(mapper, mm_per_px, grid, masks, pictures, journal, tables, WeedBatch(folder))
        if found.photos:
            job.map_photos(found.photos)
        for name, footage in found.footage.items():
            job.map_footage(name, footage, folder / "pictures" / found.film_name(name))
        for name, stem in found.map_stems(folder / "maps", "-weeds").items():
            job.map_mosaic(name, found.mosaics[name], stem, cell)
    return job.batch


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
    masks: bool
    pictures: bool
    journal: Journal
    tables: Tables
    batch: WeedBatch

    def map_photos(self, photos: Mapping[str, Path]) -> None:
        stems = [name.removesuffix(".png") for name in with_suffix(list(photos), ".png")]

        def prepare() -> Iterator[tuple[str, Any]]:
            for (name, path), stem in zip(photos.items(), stems, strict=True):
                try:
                    photo, key = PhotoFile(path), key_of(path, name, stem)
                    if done := self.journal.get(key):
                        self.mapper.finder.scale_for(
                            photo
                        )  # the rest get the scale they would have
                        yield key, Record(*done)
                    else:
                        yield key, (name, stem, photo, self.mapper.find_crops(photo.pixels()))
                except InputError as error:
                    self.batch.skip(error)

        def finish(job: tuple[str, Any]) -> tuple[str, Record]:
            if isinstance(job[1], Record):
                return job
            name, stem, photo, crops = job[1]
            _, record, picture = self._map(name, stem, photo.pixels(), crops)
            if picture is not None:
                save_bytes(self.batch.out / f"pictures/{stem}.jpg", encode_jpeg(picture))
            return job[0], record._replace(
                captured=capture_time(photo), position=gps_position(photo)
            )

        with progress_bar("mapping") as advance:
            for done, (key, record) in enumerate(map_ahead(finish, prepare(), usable_cores()), 1):
                self.journal.put(key, record)
                self._add(record)
                advance(done / len(photos), f"{done} of {len(photos)}")

    def map_footage(self, name: str, footage: Footage, film: Path) -> None:
        following = self.mapper.following()

        def finish(job: tuple[Frame, Detections, Floats | None]) -> tuple[Any, ...]:
            frame, crops, motion = job
            stem = frame.name_in("live" if footage.is_live else name)
            return frame, motion, *self._map(frame.name_in(name), stem, frame.image, crops)

        jobs = ((f, *following.before(f.image, self.mapper.find_crops(f.image))) for f in footage)
        with ExitStack() as opened, until_stopped(footage):
            advance = opened.enter_context(progress_bar("mapping"))
            writer = opened.enter_context(closing(VideoWriter(film, footage)))
            try:
                for frame, motion, found, record, picture in map_frames(finish, jobs, footage):
                    ids = following.identify(found, motion).tolist()
                    self._add(
                        record._replace(captured=frame.captured, seconds=frame.seconds, ids=ids)
                    )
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
            cover = cover_of(name, found.weeds, found.crops, found.weed_cover, found.crop_cover)
            self.tables.add_cover(cover)
            self.batch.add(cover)

    def _map(
        self, name: str, stem: str, image: Pixels, crops: Detections
    ) -> tuple[WeedMap, Record, Pixels | None]:
        found = self.mapper.around(image, crops)
        grid = found.spray_grid(*self.grid) if self.grid else None
        if self.masks:
            mask = cv2.imencode(".png", found.mask)[1].tobytes()
            save_bytes(self.batch.out / f"masks/{stem}.png", mask)
        picture = draw_weeds(image, found, grid.spray if grid else None) if self.pictures else None
        return found, record_of(name, found, grid, self.mm_per_px), picture

    def _add(self, record: Record) -> None:
        self.tables.add(record)
        self.batch.add(record.cover)
