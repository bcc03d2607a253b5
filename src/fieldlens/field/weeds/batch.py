"""`weeds`: map photos, folders and videos, and write the results."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from fieldlens.core.arrays import Pixels
from fieldlens.core.detections import Detections, Detector
from fieldlens.core.errors import InputError
from fieldlens.core.files import PathLike, csv_rows, make_folder
from fieldlens.core.images import IMAGE_SUFFIXES, PhotoFile, encode_jpeg
from fieldlens.core.parallel import map_ahead, usable_cores
from fieldlens.core.progress import progress_bar
from fieldlens.datasets.writing import with_suffix
from fieldlens.field.sources import find_images, protect_sources
from fieldlens.field.video import VIDEO_SUFFIXES, Video, VideoWriter
from fieldlens.field.weeds import records
from fieldlens.field.weeds.mapper import WeedMapper
from fieldlens.field.weeds.records import Record
from fieldlens.runtime import Model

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


class _Frame(NamedTuple):
    name: str
    stem: str
    """Of its output files."""
    image: Pixels
    crops: Detections
    progress: float
    video: Video | None = None
    seconds: float | None = None


def weeds(
    sources: PathLike | Iterable[PathLike],
    model: PathLike | Model | Detector,
    out: PathLike,
    *,
    mm_per_px: float | None = None,
    nozzles: int | None = None,
    rows: int = 1,
    masks: bool = True,
    pictures: bool = True,
    on_line: Callable[[str], None] | None = None,
    **mapping: Any,
) -> WeedBatch:
    """Write `weeds.csv`, `cover.csv`, `frames.jsonl`, `masks/`, `pictures/` and any `spray.csv`.

    `mapping` has the options of `WeedMapper`. `on_line` gets each image's JSON line when it is
    ready. A file that cannot be read is reported, and does not stop the rest.
    """
    if not (mm_per_px is None or 0 < mm_per_px < math.inf):
        raise InputError(f"mm-per-px must be above 0, not {mm_per_px}")
    if (nozzles is None and rows != 1) or not all(
        0 < n <= MAX_CELLS_A_SIDE for n in (1 if nozzles is None else nozzles, rows)
    ):
        raise InputError(
            f"a grid needs --nozzles, and has from 1 to {MAX_CELLS_A_SIDE} cells a side"
        )
    folder, sources = (
        Path(out),
        [sources] if isinstance(sources, str | os.PathLike) else list(sources),
    )
    written = [folder / name for name, is_on in (("masks", masks), ("pictures", pictures)) if is_on]
    own = [path.resolve() for path in (folder, folder / "masks", folder / "pictures")]
    files = find_images(sources, leave_out=own, suffixes=IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    for path in written:
        protect_sources(path, sources, marker=folder / "weeds.csv")
    mapper, batch = WeedMapper(model, **mapping), WeedBatch(folder)

    def finish(frame: _Frame) -> tuple[_Frame, Record, Pixels | None]:
        found = mapper.around(frame.image, frame.crops)
        record = Record(
            frame.name, found, frame.seconds, mm_per_px, (nozzles, rows) if nozzles else None
        )
        record.line  # noqa: B018 (worked out here, on a worker's time)
        if masks:
            _save(folder / f"masks/{frame.stem}.png", cv2.imencode(".png", found.mask)[1].tobytes())
        picture = record.picture(frame.image) if pictures else None
        if picture is not None and not frame.video:
            _save(folder / f"pictures/{frame.stem}.jpg", encode_jpeg(picture))
        return frame, record, picture

    make_folder(folder)
    (folder / "spray.csv").unlink(missing_ok=True)  # an earlier grid must not outlive its weeds
    with ExitStack() as opened:
        columns = records.WEED_COLUMNS + (records.MM_COLUMNS if mm_per_px else ())
        add_weed = opened.enter_context(csv_rows(folder / "weeds.csv", columns))
        add_cover = opened.enter_context(csv_rows(folder / "cover.csv", records.COVER_COLUMNS))
        if nozzles:
            add_cell = opened.enter_context(csv_rows(folder / "spray.csv", records.SPRAY_COLUMNS))
        lines = opened.enter_context((folder / "frames.jsonl").open("w", encoding="utf-8"))
        advance, film = (
            opened.enter_context(progress_bar("mapping")),
            opened.enter_context(closing(_Film(folder))),
        )
        for frame, record, picture in map_ahead(
            finish, _frames(files, mapper, batch), usable_cores()
        ):
            for row in record.weed_rows:
                add_weed([record.name, *row])
            add_cover(record.cover.values())
            for cell in record.spray_rows():
                add_cell(cell)
            print(record.line, file=lines)
            if on_line:
                on_line(record.line)
            if frame.video and picture is not None:
                film.add(frame.video, frame.stem, picture)
            batch.images += 1
            batch.weeds += len(record.weeds)
            batch.without_crop += bool(len(record.weeds)) and not len(frame.crops)
            batch.cover_sum += record.weeds.weed_cover
            advance(frame.progress, "")
    return batch


def _frames(files: Mapping[str, Path], mapper: WeedMapper, batch: WeedBatch) -> Iterator[_Frame]:
    """Crops are found here, in order: a video remembers them, and a model its scale."""
    stems = [name.removesuffix(".png") for name in with_suffix(list(files), ".png")]
    for done, ((name, path), stem) in enumerate(zip(files.items(), stems, strict=True)):
        try:
            if path.suffix.lower() not in VIDEO_SUFFIXES:
                image = PhotoFile(path).pixels()
                yield _Frame(name, stem, image, mapper.find_crops(image), (done + 1) / len(files))
                continue
            video, find_crops = Video(path), mapper.following()
            for number, (seconds, image) in enumerate(video):
                progress = (done + min(1, (number + 1) / video.length)) / len(files)
                own = f"{name}/{number:06}"
                yield _Frame(own, own, image, find_crops(image), progress, video, seconds)
        except InputError as error:
            log.warning("%s", error)
            batch.unreadable.append(str(error))


class _Film:
    """The drawn copy of whichever video is being mapped."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "pictures"
        self._open: tuple[Video, VideoWriter] | None = None

    def add(self, video: Video, frame_name: str, picture: Pixels) -> None:
        if not self._open or self._open[0] is not video:
            self.close()
            name = frame_name.rpartition("/")[0]
            path = self._folder / (name if name.lower().endswith(".mp4") else f"{name}.mp4")
            self._open = video, VideoWriter(path, video.rate, picture)
        self._open[1].write(picture)

    def close(self) -> None:
        if self._open:
            self._open[1].close()


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
